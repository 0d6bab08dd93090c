"""A frozen extractor's features, computed once. Seeds, variants and workers with the same branch share its array."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from glve_cedt.components.data.batches import inference_batch, views_present, whole
from glve_cedt.components.data.images.pixels import Pixels, cache_pixels
from glve_cedt.components.data.loader import Loader, Reading
from glve_cedt.components.data.records import Study
from glve_cedt.components.data.sequences import in_batches
from glve_cedt.components.reader.extractor import build_extractor, grid_shape
from glve_cedt.components.training.augmentation import read_images
from glve_cedt.components.writer.feature_array import FeatureArray, read_features
from glve_cedt.components.writer.model import ReportModel
from glve_cedt.infra.progress import track
from glve_cedt.infra.steps.provenance import code_version
from glve_cedt.infra.storage.files import digest
from glve_cedt.infra.storage.space import require_space
from glve_cedt.infra.storage.tensors import tensors_digest

BATCHES_WRITTEN_TOGETHER = 8


class FeatureCache:
    def __init__(self, model: ReportModel, pixels: Pixels, folder: Path, dtype: torch.dtype, loader: Loader) -> None:
        self.extractor, self.size = model.writer.extractor, model.settings.extractor.image_size
        self.pixels, self.loader = pixels, loader
        shape, bits = grid_shape(self.extractor, self.size), 8 * dtype.itemsize
        self.arrays = [FeatureArray(folder / f"{name}-{bits}", shape, dtype) for name in _branch_identities(model)]
        self._rows: list[dict[str, int]] = []

    def reading(self, studies: Sequence[Study]) -> Reading:
        rows = [[own[image.sha256] for study in studies for image in study.images] for own in self._rows]
        return partial(read_features, self.arrays, rows, views_present(studies))

    def fill(self, studies: Iterable[Study]) -> None:
        """Workers that need the same images at the same time share the work, by the first digit of their hashes."""
        missing = self._missing(sorted({image.sha256 for study in studies for image in study.images}))
        if not missing:
            return
        rows = sum(image not in own for own in self._rows for image in missing)
        require_space(self.arrays[0].folder.parent, {"cached features": rows * self.arrays[0].row_bytes})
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
        device = self.extractor.eval().mean.device
        size, transform = inference_batch(device), partial(whole, size=self.size)
        with FileLock(self.arrays[0].folder / f"{portion[0][0]}.lock", blocking=wait):
            missing = self._missing(portion)
            yield from set(portion) - set(missing)
            # Rounding depends on the batch size. Padding a short batch gives a resumed run the same features.
            padded = in_batches([*missing, *missing[:1] * (-len(missing) % size)], size)
            batches = self.loader(
                (partial(read_images, self.pixels, one, transform) for one in padded), len(padded), device
            )
            for images in in_batches(missing, size * BATCHES_WRITTEN_TOGETHER):
                grids = [self.extractor(batch["images"]).grids for batch in islice(batches, BATCHES_WRITTEN_TOGETHER)]
                for array, known, parts in zip(self.arrays, self._rows, zip(*grids, strict=True), strict=True):
                    if new := [index for index, image in enumerate(images) if image not in known]:
                        array.append([images[index] for index in new], torch.cat(parts)[new].flatten(2).mT)
                yield from images

    def _missing(self, images: Sequence[str]) -> list[str]:
        self._rows = [array.rows() for array in self.arrays]
        return [image for image in images if not all(image in own for own in self._rows)]


def _branch_identities(model: ReportModel) -> list[str]:
    """For each branch in use, a hash of all that its features depend on."""
    extractor, settings = model.writer.extractor, model.settings.extractor
    code = code_version(*(function.__module__ for function in (build_extractor, whole, cache_pixels))).fingerprint
    global_branch = digest(
        code, tensors_digest(extractor.global_cnn.state_dict()), settings.resize, settings.image_size
    )
    identities = [global_branch] if extractor.use_global else []
    if extractor.local_cnn is not None:
        crop = settings.model_dump(include={"tau", "scale_heat_map", "min_crop"})
        identities.append(digest(global_branch, crop, tensors_digest(extractor.local_cnn.state_dict())))
    return identities
