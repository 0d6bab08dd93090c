"""The Dask workers that train seeds side by side: a team's, or local ones that last as long as the flow."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING

import torch
from prefect.futures import PrefectFuture

from glve_cedt.components.data.parallel import in_batches
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.runtime.supervision import close_task_runs
from glve_cedt.infra.config.settings import Settings
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.progress import doing
from glve_cedt.infra.servers.local import HOST
from glve_cedt.infra.storage.workspace import Workspace

if TYPE_CHECKING:  # Dask is slow to import, and most runs do without it
    from distributed import SpecCluster
    from prefect_dask import DaskTaskRunner

DELEGATED_STEPS = ("train", "assemble", "generate")
HOW_TO_RESUME = "The same command goes on from the last checkpoints."
LOCAL_CONFIG = {
    "distributed.nanny.pre-spawn-environ": {},  # Dask's default gives PyTorch one thread and a slow allocator
    "distributed.worker.daemon": False,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.limit": "1h",
}

log = logging.getLogger(__name__)


@contextmanager
def dask_workers(session: Session) -> Iterator["DaskTaskRunner | None"]:
    """None where the settings leave all the work to the flow's own process."""
    settings = session.settings
    address = settings.cluster.scheduler
    if settings.cluster.workers == 1 and not address:
        yield None
        return
    from prefect_dask import DaskTaskRunner

    log.info("Training on %s.", address or f"{settings.cluster.workers} local workers")
    session.steps.delegated = DELEGATED_STEPS
    with ExitStack() as after_a_failure:
        after_a_failure.callback(session.tracker.close_abandoned_runs)
        after_a_failure.callback(close_task_runs)
        local = nullcontext() if address else _local_cluster(settings, session.workspace)
        with local as cluster, DaskTaskRunner(address=address, cluster=cluster) as runner:
            try:
                runner.client.scheduler_info()
            except OSError as error:
                raise GlveError(f"The Dask scheduler at {address} doesn't answer. Check cluster.scheduler.") from error
            yield runner
        after_a_failure.pop_all()


def when_done(seed: int, job: PrefectFuture[None]) -> int:
    """Wait for a seed's job, and return the seed."""
    from distributed import KilledWorker
    from distributed.client import FutureCancelledError

    try:
        with doing(f"The worker of seed {seed}"):
            job.result()
    except KilledWorker as error:
        raise GlveError(f"Seed {seed}'s workers kept dying, perhaps short of memory. {HOW_TO_RESUME}") from error
    except FutureCancelledError as error:
        raise GlveError(f"The Dask scheduler went away. {HOW_TO_RESUME}") from error
    return seed


@contextmanager
def _local_cluster(settings: Settings, workspace: Workspace) -> Iterator["SpecCluster"]:
    """Listen on loopback with temporary TLS keys, because whoever can reach a Dask worker can run code on it."""
    import dask
    from distributed import Nanny, Scheduler, Security, SpecCluster

    security = Security.temporary()
    network = {"host": HOST, "protocol": "tls", "security": security}
    common = network | {"dashboard": False, "dashboard_address": f"{HOST}:0"}
    worker = common | {"nthreads": 1, "memory_limit": 0, "local_directory": str(workspace.running / "dask")}
    variables = {"GLVE_HOME": str(workspace.root), "TTY_COMPATIBLE": "0"}  # several progress bars would garble a line
    workers = {
        index: {"cls": Nanny, "options": worker | {"env": variables | gpus, "silence_logs": logging.CRITICAL}}
        for index, gpus in enumerate(_gpu_shares(settings))
    }
    scheduler = {"cls": Scheduler, "options": common | {"port": 0}}
    with (
        dask.config.set(LOCAL_CONFIG),
        SpecCluster(scheduler=scheduler, workers=workers, security=security, silence_logs=logging.CRITICAL) as cluster,
    ):
        yield cluster


def _gpu_shares(settings: Settings) -> list[dict[str, str]]:
    """Return each local worker's environment variables, which give it `train.devices` GPUs of its own."""
    workers = settings.cluster.workers
    each = settings.train.devices
    if choose_device(settings.device).type != "cuda":
        return [{}] * workers
    count = torch.cuda.device_count()
    if workers * each > count or ":" in settings.device:
        raise InputError(
            f"Each worker takes {each} of this machine's {count} GPUs. Lower cluster.workers, and use device=auto."
        )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
    return [{"CUDA_VISIBLE_DEVICES": ",".join(gpus)} for gpus in in_batches(visible.split(","), each)[:workers]]
