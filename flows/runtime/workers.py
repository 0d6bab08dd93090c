"""The Dask workers that train side by side: a team's, or local ones that last for one stage of the flow."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import torch
from prefect import task
from prefect.futures import PrefectFuture

from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.evaluation.metrics.meteor import java
from glve_cedt.flows.runtime.resources import local_worker_count, threads_for
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.runtime.supervision import close_task_runs
from glve_cedt.infra.allocator import release_freed_memory
from glve_cedt.infra.config.settings import Settings
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.machine import LOCAL_WORKERS
from glve_cedt.infra.progress import doing
from glve_cedt.infra.servers.local import HOST
from glve_cedt.infra.storage.workspace import Workspace

if TYPE_CHECKING:  # Dask is slow to import, and most runs do without it
    from distributed import SpecCluster
    from prefect_dask import DaskTaskRunner

Result = TypeVar("Result")

HOW_TO_RESUME = "The same command goes on from the last checkpoints."
LOCAL_CONFIG = {
    "distributed.nanny.pre-spawn-environ": {},  # Dask's default gives PyTorch one thread and a slow allocator
    "distributed.worker.daemon": False,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.limit": "1h",
}

log = logging.getLogger(__name__)


class WorkersDied(GlveError):
    pass


class Workers(NamedTuple):
    runner: "DaskTaskRunner"
    threads: int | None  # PyTorch's in each. None leaves a scheduler's workers as they were started.

    def submit(self, name: str, work: Callable[[], Result]) -> PrefectFuture[Result]:
        """Give a job's method, not the job: Prefect would spend seconds on searching a dataclass for futures."""
        return self.runner.submit(on_a_worker, {"name": name, "work": work})


@task(name="work on a worker", task_run_name="{name}", persist_result=False)
def on_a_worker(name: str, work: Callable[[], Any]) -> Any:
    return work()


@contextmanager
def dask_workers(session: Session, jobs: int) -> Iterator[Workers | None]:
    """Workers for this many trainings, or None where the flow's own process is to do them."""
    settings = session.settings
    address = settings.cluster.scheduler
    count = local_worker_count(settings, jobs)
    if not jobs or (count == 1 and not address):
        yield None
        return
    from prefect_dask import DaskTaskRunner

    log.info("Training on %s.", address or f"{count} local workers")
    java.stop()  # METEOR starts again when it is needed, and the workers may need its memory
    release_freed_memory()
    with ExitStack() as after_a_failure:
        after_a_failure.callback(session.tracker.close_abandoned_runs)
        after_a_failure.callback(close_task_runs)
        local = nullcontext() if address else _local_cluster(settings, count, session.workspace)
        with local as cluster, DaskTaskRunner(address=address, cluster=cluster) as runner:
            try:
                runner.client.scheduler_info()
            except OSError as error:
                raise GlveError(f"The Dask scheduler at {address} doesn't answer. Check cluster.scheduler.") from error
            from glve_cedt.flows.runtime.worker_link import linked

            with linked(runner.client, session.status):
                yield Workers(runner, settings.cluster.threads if address else threads_for(settings, jobs))
        after_a_failure.pop_all()


def when_done(subject: str, job: PrefectFuture[Result]) -> Result:
    """Wait for the job that trains `subject`, such as "seed 2"."""
    from distributed import KilledWorker
    from distributed.client import FutureCancelledError

    try:
        with doing(f"The worker of {subject}"):
            return job.result()
    except KilledWorker as error:
        cause = "perhaps short of memory: lower cluster.workers"
        raise WorkersDied(f"The workers of {subject} kept dying, {cause}. {HOW_TO_RESUME}") from error
    except FutureCancelledError as error:
        raise GlveError(f"The Dask scheduler went away. {HOW_TO_RESUME}") from error


@contextmanager
def _local_cluster(settings: Settings, count: int, workspace: Workspace) -> Iterator["SpecCluster"]:
    """Listen on loopback with temporary TLS keys, because whoever can reach a Dask worker can run code on it."""
    import dask
    from distributed import Nanny, Scheduler, Security, SpecCluster

    security = Security.temporary()
    network = {"host": HOST, "protocol": "tls", "security": security}
    common = network | {"dashboard": False, "dashboard_address": f"{HOST}:0"}
    worker = common | {"nthreads": 1, "memory_limit": 0, "local_directory": str(workspace.running / "dask")}
    variables = {"GLVE_HOME": str(workspace.root), "TTY_COMPATIBLE": "0"}  # several progress bars would garble a line
    variables[LOCAL_WORKERS] = str(count)
    workers = {
        index: {"cls": Nanny, "options": worker | {"env": variables | gpus, "silence_logs": logging.CRITICAL}}
        for index, gpus in enumerate(_gpu_shares(settings, count))
    }
    scheduler = {"cls": Scheduler, "options": common | {"port": 0}}
    with (
        dask.config.set(LOCAL_CONFIG),
        _main_module_hidden(),
        SpecCluster(scheduler=scheduler, workers=workers, security=security, silence_logs=logging.CRITICAL) as cluster,
    ):
        yield cluster


@contextmanager
def _main_module_hidden() -> Iterator[None]:
    """A new worker imports its parent's main module, and so would run again a user's script that calls a flow."""
    main = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _gpu_shares(settings: Settings, workers: int) -> list[dict[str, str]]:
    """Return each local worker's environment variables, which give it `train.devices` GPUs of its own."""
    if choose_device(settings.device).type != "cuda":
        return [{}] * workers
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(torch.cuda.device_count())))
    shares = in_batches(visible.split(","), settings.train.devices)
    return [{"CUDA_VISIBLE_DEVICES": ",".join(gpus)} for gpus in shares[:workers]]
