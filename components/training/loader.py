"""Loading batches in worker processes, ahead of the step that needs them, and moving them to the device."""

import gc
import multiprocessing
import shutil
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, get_worker_info

from glve_cedt.infra.machine import cores, local_workers
from glve_cedt.infra.progress import track
from glve_cedt.infra.sigterm import take_sigterm_only_from_parent

T = TypeVar("T")
Batch = dict[str, Tensor]
BatchLoad = Callable[[], Batch]  # picklable, with all that it needs: no worker holds a copy of the studies

WORTH_WORKERS = 32  # a pass with fewer batches starts no workers
MOST_WORKERS = 12
SHARED_MEMORY = Path("/dev/shm")
BATCHES_PER_WORKER = 2  # which it loads ahead
BATCHES_HELD = 4  # by the process that uses them
SHARED_MEMORY_USED = 0.75  # of what is free, since a pass's batches differ a little in size


class Loader:
    """Runs one pass at a time. The workers start with the first long pass, and last until the batches grow."""

    def __init__(self) -> None:
        self.waited = 0.0  # seconds, over all passes
        self._sampler = _Sampler()
        self._workers: DataLoader[Batch] | None = None
        self._batch_bytes = 0  # the size for which the workers were counted

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process starts its own workers."""
        return Loader, ()

    def __call__(self, loads: Iterable[BatchLoad], count: int, device: torch.device) -> Iterator[Batch]:
        started = time.monotonic()
        for batch in self._batches(iter(loads), count, device):
            moved = {name: value.to(device, non_blocking=value.is_pinned()) for name, value in batch.items()}
            self.waited += time.monotonic() - started
            yield moved
            started = time.monotonic()

    def tracked(
        self, batches: Sequence[T], batch_load: Callable[[T], BatchLoad], device: torch.device, description: str
    ) -> Iterator[Batch]:
        """Runs a pass, and shows its progress."""
        return track(self(map(batch_load, batches), len(batches), device), description, len(batches))

    def _batches(self, loads: Iterator[BatchLoad], count: int, device: torch.device) -> Iterator[Batch]:
        """This process loads the first batch. Its size says how many workers the shared memory has room for."""
        if not count:
            return iter(())
        first = next(loads)()
        self._sampler.loads = loads
        size = sum(value.nbytes for value in first.values())
        if size > self._batch_bytes / SHARED_MEMORY_USED:
            self._workers = None
        if self._workers is None and count >= WORTH_WORKERS:
            workers, self._batch_bytes = worker_count(device, size), size
            self._workers = self._data_loader(workers, device) if workers else None
        rest = self._data_loader(0, device) if self._workers is None else _ahead(iter(self._workers))
        return chain(iter([first]), rest)

    def _data_loader(self, workers: int, device: torch.device) -> DataLoader[Batch]:
        return DataLoader(
            _Batches(),
            batch_size=None,
            sampler=self._sampler,
            num_workers=workers,
            prefetch_factor=BATCHES_PER_WORKER if workers else None,
            persistent_workers=workers > 0,
            pin_memory=device.type == "cuda",
            worker_init_fn=_start_worker,
            generator=torch.Generator(),  # otherwise it draws from the global generator, which dropout uses
        )


def _ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """A thread takes each batch's shared memory over from its worker, and frees it later: both cost milliseconds."""
    held: deque[Batch | None] = deque(maxlen=BATCHES_HELD)

    def fetch() -> Batch | None:
        held.append(next(batches, None))
        return held[-1]

    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(fetch)
        while (batch := coming.result()) is not None:
            coming = thread.submit(fetch)
            yield batch


def worker_count(device: torch.device, batch_bytes: int) -> int:
    """Batches come through shared memory, of which a container may have little."""
    if multiprocessing.current_process().daemon:  # as a Dask worker is by default: it can't have children
        return 0
    processes = torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1
    own_cores = cores() // processes
    if device.type == "cpu" and own_cores < 2:
        return 0
    wanted = min(MOST_WORKERS, max(1, own_cores // 8 if device.type == "cpu" else own_cores - 2))
    if not SHARED_MEMORY.is_dir():
        return wanted
    room = SHARED_MEMORY_USED * shutil.disk_usage(SHARED_MEMORY).free / processes / local_workers()
    spare_batches = int(room / max(1, batch_bytes)) - BATCHES_HELD - 1  # one more is on its way between the two
    return max(0, min(wanted, spare_batches // BATCHES_PER_WORKER))


def _start_worker(_: int) -> None:
    """A forked worker that collected its parent's garbage would copy the parent's memory, and call into its CUDA."""
    gc.freeze()
    take_sigterm_only_from_parent()


def seeded(load: BatchLoad, seed: int) -> Batch:
    """Loads a batch with the same random augmentation in any process."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return load()


def with_tensors(load: BatchLoad, values: Mapping[str, Any]) -> Batch:
    """Loads a batch, and adds each of the `values` to it as a tensor."""
    return load() | {name: torch.tensor(value) for name, value in values.items()}


def zeros_to_fill(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """In a worker, the tensor is made in shared memory, as PyTorch's own collation does, which saves a copy."""
    if get_worker_info() is None:
        return torch.zeros(shape, dtype=dtype)
    storage = torch.UntypedStorage._new_shared(torch.Size(shape).numel() * dtype.itemsize)
    return torch.empty(0, dtype=dtype).set_(storage).view(shape)


class _Batches(Dataset[Batch]):
    def __getitem__(self, load: BatchLoad) -> Batch:
        return load()


class _Sampler:
    """A DataLoader can't change its sampler, so each pass replaces the `loads` of this one."""

    loads: Iterable[BatchLoad] = ()

    def __iter__(self) -> Iterator[BatchLoad]:
        loads, self.loads = self.loads, ()  # they may refer to the loader's owner, and so keep its workers alive
        yield from loads
