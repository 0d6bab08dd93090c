"""Loading batches in worker processes, ahead of the step that needs them, and moving them to the device.

A batch holds images [N, 1, size, size], whole or with random augmentation from torch's generator. Or it holds a frozen
network's features, which are computed once: seeds, members and workers with the same network share its array.
"""

import gc
import math
import multiprocessing
import os
import shutil
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from filelock import FileLock, Timeout
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, get_worker_info

from glve_cedt.components.data.images.batches import inference_batch, stacked, whole
from glve_cedt.components.data.images.scan import Pixels, cache_pixels
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import Study
from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.machine import cores, local_workers
from glve_cedt.infra.progress import track
from glve_cedt.infra.stopping import take_sigterm_only_from_parent
from glve_cedt.infra.storage.files import require_space
from glve_cedt.infra.storage.workspace import Workspace

T = TypeVar("T")
Batch = dict[str, Tensor]
BatchLoad = Callable[[], Batch]  # picklable, with all that it needs: no worker holds a copy of the studies

WORTH_WORKERS = 32  # a pass with fewer batches starts no workers
MOST_WORKERS = 12
SHARED_MEMORY = Path("/dev/shm")
BATCHES_PER_WORKER = 2  # which it loads ahead
BATCHES_HELD = 4  # by the process that uses them
SHARED_MEMORY_USED = 0.75  # of what is free, since a pass's batches differ a little in size

LEAST_CROP = 0.76  # the share of an image's side that `distorted` keeps
MEAN_CROP = (1 + LEAST_CROP) / 2

Transform = Callable[[Sequence[np.ndarray]], Tensor]

BATCHES_WRITTEN_TOGETHER = 8
LINE = 65  # bytes: a SHA-256 in hexadecimal, and a line break

Grids = Callable[[Tensor], Sequence[Tensor]]  # from images to each branch's [N, cells, width]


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


class StudyImages:
    """Decodes the studies' images into the workspace at the side `resize`, and loads them at the side `size`."""

    def __init__(self, studies: Iterable[Study], resize: int, size: int, workspace: Workspace) -> None:
        self.pixels = cache_pixels((image for study in studies for image in study.images), resize, workspace)
        self.size = size
        self.loader = Loader()

    def batch_load(self, hashes: Sequence[str], augmentation: Transform | None = None) -> BatchLoad:
        return partial(_read, self.pixels, hashes, augmentation or partial(whole, size=self.size))

    def of(self, studies: Sequence[Study], device: torch.device, description: str) -> Iterator[Tensor]:
        """Yields the studies' images without augmentation, in batches on the device."""
        batches = in_batches(image_hashes(studies), inference_batch(device))
        return (batch["images"] for batch in self.loader.tracked(batches, self.batch_load, device, description))


def image_hashes(studies: Iterable[Study]) -> list[str]:
    return [image.sha256 for study in studies for image in study.images]


def _read(pixels: Pixels, hashes: Sequence[str], transform: Transform) -> Batch:
    return {"images": transform([pixels[sha256] for sha256 in hashes])}


def cropped(images: Sequence[np.ndarray], size: int, flip: bool) -> Tensor:
    from torchvision.transforms import v2  # the import takes a second, and only training needs it

    return _each(images, v2.Compose([v2.RandomCrop(size), v2.RandomHorizontalFlip(0.5 if flip else 0)]))


def distorted(images: Sequence[np.ndarray], size: int, flip: bool) -> Tensor:
    """Rotates each image by up to 8°, crops it to 76–100 % of its side, and changes its gamma and contrast."""
    from torchvision.transforms import v2

    changes = [
        v2.RandomRotation(8, v2.InterpolationMode.BILINEAR),
        v2.RandomResizedCrop(size, scale=(LEAST_CROP**2, 1), ratio=(1, 1)),
        v2.RandomHorizontalFlip(0.5 if flip else 0),
        lambda image: v2.functional.adjust_gamma(image, math.exp(0.6 * torch.rand(()) - 0.3)),
        v2.ColorJitter(contrast=0.2),
    ]
    return _each(images, v2.Compose(changes))


def _each(images: Sequence[np.ndarray], transform: Callable[[Image.Image], Image.Image]) -> Tensor:
    """Uses Pillow images: tensors are slower here, and their rounding would depend on the number of threads."""
    return stacked([np.asarray(transform(Image.fromarray(image))) for image in images])


@dataclass(frozen=True)
class FeatureArray:
    """One CNN's features on disk: a file with a row for each image, and a file that lists the rows' images.

    Both files only grow. A row counts once its image is listed, so a crash leaves no row that is half written.
    """

    folder: Path
    shape: tuple[int, int]  # of a row: cells and width
    dtype: torch.dtype

    @property
    def row_bytes(self) -> int:
        return self.shape[0] * self.shape[1] * self.dtype.itemsize

    def rows(self) -> dict[str, int]:
        """Maps each image's SHA-256 to its row."""
        count = self._count()
        listed = (self.folder / "images").read_text().split()[:count] if count else []
        return {image: row for row, image in enumerate(listed)}

    def append(self, images: Sequence[str], cells: Tensor) -> None:
        with FileLock(self.folder / "lock"):
            count = self._count()
            self._write("images", count * LINE, b"")
            self._write("values", count * self.row_bytes, cells.to("cpu", self.dtype).contiguous().numpy().data)
            self._write("images", count * LINE, "".join(f"{image}\n" for image in images).encode())

    def _count(self) -> int:
        """Counts the complete rows. Either file may have been cut short."""
        sizes = [(self.folder / "images", LINE), (self.folder / "values", self.row_bytes)]
        return min(path.stat().st_size // size if path.exists() else 0 for path, size in sizes)

    def _write(self, name: str, start: int, data: bytes | memoryview) -> None:
        with (self.folder / name).open("ab") as file:
            file.truncate(start)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())


def read_features(arrays: Sequence[FeatureArray], rows: Sequence[Sequence[int]], present: list[list[bool]]) -> Batch:
    """`cells` is [studies × views, arrays, cells, width], and 0 for a missing view. Each array has its own `rows`."""
    views = torch.tensor(present)
    cells = zeros_to_fill((views.numel(), len(arrays), *arrays[0].shape), arrays[0].dtype)
    places = views.flatten().nonzero()[:, 0].tolist()
    memory = cells.numpy()
    for branch, (array, array_rows) in enumerate(zip(arrays, rows, strict=True)):
        with (array.folder / "values").open("rb", buffering=0) as file:  # a mapped file would swell the process
            for place, row in zip(places, array_rows, strict=True):
                file.seek(row * array.row_bytes)
                if file.readinto(memory[place, branch]) != array.row_bytes:
                    raise GlveError(f"The cache {array.folder} was cut short while in use. Run the command again.")
    return {"cells": cells, "present": views}


class FeatureCache:
    def __init__(
        self, images: StudyImages, folder: Path, identities: Sequence[str], shape: tuple[int, int], dtype: torch.dtype
    ) -> None:
        """`identities` has, for each branch, a hash of all that its features depend on."""
        self.images = images
        self.arrays = [FeatureArray(folder / f"{name}-{8 * dtype.itemsize}", shape, dtype) for name in identities]
        self._rows: list[dict[str, int]] = []

    def batch_load(self, hashes: Sequence[str], present: list[list[bool]]) -> BatchLoad:
        """`present` has a true entry for each of the hashes."""
        return partial(read_features, self.arrays, [[rows[image] for image in hashes] for rows in self._rows], present)

    def fill(self, studies: Iterable[Study], grids: Grids, device: torch.device) -> None:
        """Workers that need the same images at the same time share the work, by the first digit of their hashes."""
        missing = self._missing(sorted(set(image_hashes(studies))))
        if not missing:
            return
        new_rows = sum(image not in rows for rows in self._rows for image in missing)
        require_space(self.arrays[0].folder.parent, {"cached features": new_rows * self.arrays[0].row_bytes})
        portions = [list(portion) for _, portion in groupby(missing, itemgetter(0))]
        for _ in track(self._share(portions, grids, device), description="Extracting features", total=len(missing)):
            pass
        self._rows = [array.rows() for array in self.arrays]

    def _share(self, portions: Sequence[Sequence[str]], grids: Grids, device: torch.device) -> Iterator[str]:
        taken = []
        for portion in portions:
            try:
                yield from self._extract(portion, grids, device, wait=False)
            except Timeout:
                taken.append(portion)
        for portion in taken:  # the worker that took it may have died, or filled only its own branch
            yield from self._extract(portion, grids, device, wait=True)

    @torch.no_grad()
    def _extract(self, portion: Sequence[str], grids: Grids, device: torch.device, wait: bool) -> Iterator[str]:
        """Yields each image once it is stored."""
        size = inference_batch(device)
        with FileLock(self.arrays[0].folder / f"{portion[0][0]}.lock", blocking=wait):
            missing = self._missing(portion)
            yield from set(portion) - set(missing)
            # Rounding depends on the batch size. Padding a short batch gives a resumed run the same features.
            padding = missing[:1] * (-len(missing) % size)
            loads = [self.images.batch_load(hashes) for hashes in in_batches(missing + padding, size)]
            batches = self.images.loader(loads, len(loads), device)
            for hashes in in_batches(missing, size * BATCHES_WRITTEN_TOGETHER):
                computed = [grids(batch["images"]) for batch in islice(batches, BATCHES_WRITTEN_TOGETHER)]
                for array, known, parts in zip(self.arrays, self._rows, zip(*computed, strict=True), strict=True):
                    if new := [index for index, image in enumerate(hashes) if image not in known]:
                        array.append([hashes[index] for index in new], torch.cat(parts)[new])
                yield from hashes

    def _missing(self, hashes: Sequence[str]) -> list[str]:
        self._rows = [array.rows() for array in self.arrays]
        return [image for image in hashes if not all(image in rows for rows in self._rows)]
