"""The Dask cluster that trains seeds side by side: a team's, or one that lasts as long as the flow."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import dask
import torch
from distributed import Nanny, Scheduler, SpecCluster
from distributed.security import Security
from prefect_dask import DaskTaskRunner

from glve_cedt.components.data.parallel import in_batches
from glve_cedt.infra.config.settings import Settings
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.servers.local import HOST
from glve_cedt.infra.storage.workspace import Workspace

LOCAL_CONFIG = {
    "distributed.nanny.pre-spawn-environ": {},  # Dask's default gives PyTorch one thread and a slow allocator
    "distributed.worker.daemon": False,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.limit": "1h",
}


@contextmanager
def task_runner(settings: Settings, workspace: Workspace) -> Iterator[DaskTaskRunner]:
    with ExitStack() as stack:
        if address := settings.cluster.scheduler:
            runner = stack.enter_context(DaskTaskRunner(address=address))
        else:
            stack.enter_context(dask.config.set(LOCAL_CONFIG))
            cluster = stack.enter_context(_local_cluster(settings, workspace))
            runner = stack.enter_context(DaskTaskRunner(cluster=cluster))
        try:
            runner.client.scheduler_info()
        except OSError as error:
            raise GlveError(f"The Dask scheduler at {address} doesn't answer. Check cluster.scheduler.") from error
        yield runner


def _local_cluster(settings: Settings, workspace: Workspace) -> SpecCluster:
    """Listen on loopback with temporary TLS keys, because whoever can reach a Dask worker can run code on it."""
    security = Security.temporary()
    network = {"host": HOST, "protocol": "tls", "security": security}
    common = network | {"dashboard": False, "dashboard_address": f"{HOST}:0"}
    worker = common | {"nthreads": 1, "memory_limit": 0, "local_directory": str(workspace.running / "dask")}
    variables = {"GLVE_HOME": str(workspace.root), "TTY_COMPATIBLE": "0"}  # several progress bars would garble a line
    workers = {
        index: {"cls": Nanny, "options": worker | {"env": variables | gpus, "silence_logs": logging.CRITICAL}}
        for index, gpus in enumerate(gpu_shares(settings))
    }
    scheduler = {"cls": Scheduler, "options": common | {"port": 0}}
    return SpecCluster(scheduler=scheduler, workers=workers, security=security, silence_logs=logging.CRITICAL)


def gpu_shares(settings: Settings) -> list[dict[str, str]]:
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
