"""One CNN's features of many images on disk: an array with a row for each, and a list of the rows' images.

Both files only grow. A row counts once its image is listed, so a crash leaves no row that is half written.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor

from glve_cedt.components.training.loader import Batch, zeros_to_fill
from glve_cedt.infra.errors import GlveError

LINE = 65  # bytes: a SHA-256 in hexadecimal, and a line break


@dataclass(frozen=True)
class FeatureArray:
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
