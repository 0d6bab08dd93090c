"""A frozen network's features, computed once. Seeds, members and workers with the same network share its array."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from torch import Tensor

from glve_cedt.components.data.images.batches import inference_batch, whole
from glve_cedt.components.data.images.pixels import Pixels
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import Study
from glve_cedt.components.training.augmentation import read_images
from glve_cedt.components.training.feature_array import FeatureArray, read_features
from glve_cedt.components.training.loader import BatchLoad, Loader
from glve_cedt.infra.progress import track
from glve_cedt.infra.storage.space import require_space

BATCHES_WRITTEN_TOGETHER = 8


@dataclass(frozen=True)
class FrozenNetwork:
    grids: Callable[[Tensor], Sequence[Tensor]]  # images to each branch's [N, cells, width]
    identities: Sequence[str]  # for each branch, a hash of all that its features depend on
    shape: tuple[int, int]  # cells and width
    image_size: int
    device: torch.device


class FeatureCache:
    def __init__(
        self, network: FrozenNetwork, pixels: Pixels, folder: Path, dtype: torch.dtype, loader: Loader
    ) -> None:
        self.network, self.pixels, self.loader = network, pixels, loader
        names = (f"{identity}-{8 * dtype.itemsize}" for identity in network.identities)
        self.arrays = [FeatureArray(folder / name, network.shape, dtype) for name in names]
        self._rows: list[dict[str, int]] = []

    def batch_load(self, images: Sequence[str], present: list[list[bool]]) -> BatchLoad:
        """`present` has a true entry for each of the images' hashes."""
        return partial(read_features, self.arrays, [[rows[image] for image in images] for rows in self._rows], present)

    def fill(self, studies: Iterable[Study]) -> None:
        """Workers that need the same images at the same time share the work, by the first digit of their hashes."""
        missing = self._missing(sorted({image.sha256 for study in studies for image in study.images}))
        if not missing:
            return
        new_rows = sum(image not in rows for rows in self._rows for image in missing)
        require_space(self.arrays[0].folder.parent, {"cached features": new_rows * self.arrays[0].row_bytes})
        portions = [list(portion) for _, portion in groupby(missing, itemgetter(0))]
        for _ in track(self._share(portions), "Extracting features", len(missing)):
            pass
        self._rows = [array.rows() for array in self.arrays]

    def _share(self, portions: Sequence[Sequence[str]]) -> Iterator[str]:
        taken = []
        for portion in portions:
            try:
                yield from self._extract(portion, wait=False)
            except Timeout:
                taken.append(portion)
        for portion in taken:  # the worker that took it may have died, or filled only its own branch
            yield from self._extract(portion, wait=True)

    @torch.no_grad()
    def _extract(self, portion: Sequence[str], wait: bool) -> Iterator[str]:
        """Yields each image once it is stored."""
        device = self.network.device
        size = inference_batch(device)
        read = partial(read_images, self.pixels, transform=partial(whole, size=self.network.image_size))
        with FileLock(self.arrays[0].folder / f"{portion[0][0]}.lock", blocking=wait):
            missing = self._missing(portion)
            yield from set(portion) - set(missing)
            # Rounding depends on the batch size. Padding a short batch gives a resumed run the same features.
            padding = missing[:1] * (-len(missing) % size)
            loads = [partial(read, hashes) for hashes in in_batches(missing + padding, size)]
            batches = self.loader(loads, len(loads), device)
            for images in in_batches(missing, size * BATCHES_WRITTEN_TOGETHER):
                grids = [self.network.grids(batch["images"]) for batch in islice(batches, BATCHES_WRITTEN_TOGETHER)]
                for array, known, parts in zip(self.arrays, self._rows, zip(*grids, strict=True), strict=True):
                    if new := [index for index, image in enumerate(images) if image not in known]:
                        array.append([images[index] for index in new], torch.cat(parts)[new])
                yield from images

    def _missing(self, images: Sequence[str]) -> list[str]:
        self._rows = [array.rows() for array in self.arrays]
        return [image for image in images if not all(image in rows for rows in self._rows)]
