"""How many workers this machine suits, and whether it can do what the settings ask. Both are known before any work."""

import math

import torch

from glve_cedt.infra.devices import check_device_count, choose_device, training_device
from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.machine import cores
from glve_cedt.infra.settings import EFFICIENTNET, GLVE, Settings

SMALL_CNNS = ("small", "resnet18", EFFICIENTNET)
SMALL_WORKER, LARGE_WORKER = 3 * 10**9, 16 * 10**9  # bytes of memory, for training on a CPU


def check_machine(settings: Settings) -> None:
    """Refuse a device, workers or a scheduler that training would otherwise miss only after hours."""
    device = training_device(settings.device)
    workers, each = settings.cluster.workers, settings.train.devices
    if settings.cluster.scheduler:
        _check_scheduler(settings.cluster.scheduler)
        return
    check_device_count(settings.device, each)
    if device.type != "cuda" or workers in (1, "auto"):
        return
    if device.index is not None:
        raise InputError(
            f"cluster.workers={workers} can't go with device={device}. Choose GPUs with CUDA_VISIBLE_DEVICES."
        )
    if int(workers) * each > torch.cuda.device_count():
        raise InputError(
            f"cluster.workers={workers} needs {int(workers) * each} GPUs, and this machine has "
            f"{torch.cuda.device_count()}. Leave cluster.workers out, and it suits the machine."
        )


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
    import psutil

    backbone = settings.extractor.backbone if settings.reader.backbone == GLVE else settings.reader.backbone
    is_small = backbone in SMALL_CNNS
    needed = settings.train.devices * (SMALL_WORKER if is_small else LARGE_WORKER)
    in_memory = min(memory_limit() - SMALL_WORKER, psutil.virtual_memory().available) // needed
    rounds = max(1, jobs // slots)
    return max(1, min(math.ceil(jobs / rounds), in_memory))


def _check_scheduler(address: str) -> None:
    from distributed import Client

    try:
        Client(address, set_as_default=False).close()
    except OSError as error:
        raise GlveError(f"The Dask scheduler at {address} doesn't answer. Check cluster.scheduler.") from error
