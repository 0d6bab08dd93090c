"""The Dask workers that train side by side: a team's, or local ones that last for one stage of the flow.

A worker calls the function that the flow would call, with a session like the flow's, and sends back its result. The
flow takes the results in order, so they and the version numbers are the same with and without workers.
"""

import json
import logging
import math
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import psutil
import torch
from prefect import task
from prefect.runtime import flow_run

from glve_cedt.components.data.data_source import DataSource
from glve_cedt.components.data.ingest import with_local_images
from glve_cedt.components.data.manifest import read_manifest, read_studies, write_manifest
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import Manifest
from glve_cedt.components.evaluation.string_metrics import java
from glve_cedt.flows.runtime.session import Data, Session
from glve_cedt.flows.runtime.status import Status
from glve_cedt.flows.runtime.supervision import close_task_runs, worker_log
from glve_cedt.infra.devices import choose_device, device_name, training_device
from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.machine import LOCAL_WORKERS, cores, release_freed_memory
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.own_code import allow
from glve_cedt.infra.progress import doing
from glve_cedt.infra.servers import HOST
from glve_cedt.infra.settings import EFFICIENTNET, GLVE, Settings
from glve_cedt.infra.steps.provenance import CodeVersion, own_code_version
from glve_cedt.infra.stopping import delay_sigterm, save_all, saving_on_sigterm
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import Workspace

if TYPE_CHECKING:  # Dask is slow to import, and most runs do without it
    from distributed import Client, SpecCluster
    from prefect_dask import DaskTaskRunner

Result = TypeVar("Result")

HOW_TO_RESUME = "The same command goes on from the last checkpoints."
ONE_AT_A_TIME = threading.Lock()  # a process has one random state, and one GPU
LOCAL_CONFIG = {
    "distributed.nanny.pre-spawn-environ": {},  # Dask's default gives PyTorch one thread and a slow allocator
    "distributed.worker.daemon": False,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.limit": "1h",
}
SMALL_CNNS = ("small", "resnet18", EFFICIENTNET)
SMALL_WORKER, LARGE_WORKER = 3 * 10**9, 16 * 10**9  # bytes of memory, for training on a CPU

log = logging.getLogger(__name__)


def local_worker_count(settings: Settings, jobs: int) -> int:
    """The workers for this many trainings. With 1, the flow's own process does the work."""
    if settings.cluster.workers != "auto":
        return min(jobs, settings.cluster.workers)
    device = choose_device(settings.device)
    if device.type == "cpu":
        return _cpu_workers(settings, jobs)
    if device.type == "cuda" and device.index is None:
        return max(1, min(jobs, torch.cuda.device_count() // settings.train.devices))
    return 1


def usable_threads() -> int:
    """PyTorch's own choice follows OMP_NUM_THREADS, but not a container's limit."""
    return min(torch.get_num_threads(), cores())


def threads_for(settings: Settings, jobs: int) -> int:
    """PyTorch's threads in each of this many trainings on this machine."""
    workers = 1 if settings.cluster.scheduler else local_worker_count(settings, jobs)
    return usable_threads() if workers == 1 else settings.cluster.threads or max(1, usable_threads() // workers)


def memory_limit() -> int:
    """In bytes. It knows the limit of a container, or of a cluster's job."""
    from distributed.system import MEMORY_LIMIT

    return int(MEMORY_LIMIT)


def _cpu_workers(settings: Settings, jobs: int) -> int:
    """No job is left to run alone at the end: 3 seeds on 2 cores all run at once, and finish together."""
    slots = usable_threads() // (settings.train.devices * (settings.cluster.threads or 1))
    if min(slots, jobs) < 2:
        return 1
    backbone = settings.extractor.backbone if settings.reader.backbone == GLVE else settings.reader.backbone
    is_small = backbone in SMALL_CNNS
    needed = settings.train.devices * (SMALL_WORKER if is_small else LARGE_WORKER)
    in_memory = min(memory_limit() - SMALL_WORKER, psutil.virtual_memory().available) // needed
    rounds = max(1, jobs // slots)
    return max(1, min(math.ceil(jobs / rounds), in_memory))


class WorkersDied(GlveError):
    pass


@dataclass(frozen=True)
class Assignment(Generic[Result]):
    """What a worker needs to take the flow's place, on this machine or another."""

    work: Callable[[Session, Run], Result]  # the paths in its other arguments are the flow's
    settings: Settings
    run_id: str
    code: CodeVersion
    own_code: str  # the version of a user's crop rule
    fresh: list[str]
    requested: frozenset[str]  # the steps that the flow has done already, which stay even if they are to be `fresh`
    threads: int | None
    prefix: str | None

    def carry_out(self) -> tuple[Result, set[str]]:
        """On the worker. Also returns the steps that it has asked for."""
        from distributed import get_worker

        with ONE_AT_A_TIME, worker_log(self.settings.variant):
            torch.set_num_threads(self.threads or torch.get_num_threads())
            log.info("A worker's device is %s.", device_name(training_device(self.settings.device)))
            allow(*self.settings.own_code)
            session, crop = Session(self.settings, self.fresh, self.prefix), self.settings.extractor.crop
            session.status = Status(forward=partial(get_worker().log_event, _status_topic()))
            session.steps.requested |= self.requested
            if difference := session.code.difference_from(self.code):
                raise GlveError(f"A Dask worker has {difference} than the flow. Install the same on both.")
            if own_code_version(crop) != self.own_code:
                raise GlveError(f"A Dask worker has another {crop} than the flow. Copy it there.")
            run = session.tracker.get(self.run_id)
            if not run:
                raise GlveError("A Dask worker can't see the flow's MLflow run. Give it the same MLFLOW_TRACKING_URI.")
            return self.work(session, run), session.steps.requested


class Workers(NamedTuple):
    runner: "DaskTaskRunner"
    threads: int | None  # PyTorch's in each. None leaves a scheduler's workers as they were started.

    def submit(
        self, activity: str, subject: str, session: Session, run: Run, work: Callable[[Session, Run], Result]
    ) -> Callable[[], Result]:
        """Start the `work` on a `subject` such as "seed 2", and return a function that waits for its result."""
        from distributed import KilledWorker
        from distributed.client import FutureCancelledError

        evaluate = session.settings.evaluate.model_copy(update={"lexicon": None})  # a file that only the flow needs
        assignment = Assignment(
            work,
            session.settings.model_copy(update={"evaluate": evaluate}),
            run.id,
            session.code,
            own_code_version(session.settings.extractor.crop),
            list(session.steps.fresh),
            frozenset(session.steps.requested),
            self.threads,
            session.prefix,
        )
        # Its method, since Prefect would spend seconds on searching a dataclass for futures.
        job = self.runner.submit(on_a_worker, {"name": f"{activity}, {subject}", "work": assignment.carry_out})

        def wait() -> Result:
            try:
                with doing(f"The worker of {subject}"):
                    result, steps = job.result()
            except KilledWorker as error:
                cause = "perhaps short of memory: lower cluster.workers"
                raise WorkersDied(f"The workers of {subject} kept dying, {cause}. {HOW_TO_RESUME}") from error
            except FutureCancelledError as error:
                raise GlveError(f"The Dask scheduler went away. {HOW_TO_RESUME}") from error
            session.steps.adopt(steps)
            return result

        return wait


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
            with _linked(runner.client, session.status):
                yield Workers(runner, settings.cluster.threads if address else threads_for(settings, jobs))
        after_a_failure.pop_all()


def local_data(session: Session, run: Run, data: Data, with_labels: bool) -> Data:
    """On a worker: the flow's data, pointing at this machine's copies of the images."""
    if not session.settings.cluster.scheduler:
        return data
    if data.with_reports:
        data = replace(data, with_reports=_local_manifest(session, run.tags["manifest"], data.report_sources))
    addresses = json.loads(run.tags["label_manifests"]) if with_labels else []
    return replace(data, with_labels=tuple(_local_manifest(session, at, data.sources) for at in addresses))


def _local_manifest(session: Session, address: str, sources: Sequence[DataSource]) -> Manifest:
    shared = read_manifest(local_copy(address, session.workspace))
    studies = with_local_images(read_studies(shared), sources, session.workspace)
    return write_manifest(shared.dataset, studies, (), session.workspace, shared.published_split, shared.synthetic)


@contextmanager
def _linked(client: "Client", status: Status) -> Iterator[None]:
    """The flow's status follows the workers, and a SIGTERM makes them write checkpoints."""
    from distributed import Worker, WorkerPlugin

    class CheckpointOnSigterm(WorkerPlugin):
        """Tasks run in a thread of their own, which can't set a signal's handler."""

        idempotent = True
        name = "glve-checkpoint-on-sigterm"

        def setup(self, worker: Worker) -> None:
            if threading.current_thread() is threading.main_thread():
                delay_sigterm()

    client.register_plugin(CheckpointOnSigterm())
    client.subscribe_topic(_status_topic(), lambda event: status.note(event[1]))
    with saving_on_sigterm(partial(client.run, save_all, on_error="ignore")):
        yield


def _status_topic() -> str:
    return f"glve-status-{flow_run.id}"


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
