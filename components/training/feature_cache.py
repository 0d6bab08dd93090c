"""A frozen network's features, computed once. Seeds, members and workers with the same network share its array."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from torch import Tensor

from glve_cedt.components.data.images.batches import inference_batch
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import Study
from glve_cedt.components.training.images import StudyImages, image_hashes
from glve_cedt.components.training.loader import Batch, BatchLoad, zeros_to_fill
from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.progress import track
from glve_cedt.infra.storage.space import require_space

BATCHES_WRITTEN_TOGETHER = 8
LINE = 65  # bytes: a SHA-256 in hexadecimal, and a line break

Grids = Callable[[Tensor], Sequence[Tensor]]  # from images to each branch's [N, cells, width]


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
