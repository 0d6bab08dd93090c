"""The transformer's input for a batch of studies: computed by the extractor or, if that is frozen, read from disk."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from glve_cedt.components.data.batches import in_batches, views_present, whole
from glve_cedt.components.data.images.pixels import Pixels
from glve_cedt.components.data.records import Study
from glve_cedt.components.training.augmentation import augmented
from glve_cedt.components.writer.model import ReportModel
from glve_cedt.infra.progress import track
from glve_cedt.infra.steps.provenance import source_digest
from glve_cedt.infra.storage.files import atomic, digest
from glve_cedt.infra.storage.tensors import tensors_digest
from glve_cedt.models.generator import join_views

CACHE_BATCH = 8
PORTION = 64  # images that a worker takes at a time


class Features:
    def __init__(self, model: ReportModel, pixels: Pixels, cache: Path | None = None, flip: bool = False) -> None:
        """Give `cache` only for a frozen extractor. Seeds and variants share the files of each branch in common."""
        self.extractor = model.network.extractor
        self.device = self.extractor.mean.device
        self.size = model.settings.extractor.image_size
        self.pixels = pixels
        self.flip = flip
        self.folders = [cache / "features" / name for name in _branch_identities(model)] if cache else []

    def __call__(self, studies: Sequence[Study], augment: bool = False) -> tuple[Tensor, Tensor]:
        """Features [B, views × cells, width] and their mask. With a cache, `prepare` the studies first."""
        hashes = [image.sha256 for study in studies for image in study.images]
        if self.folders:
            cached = (np.stack([np.load(f"{folder}/{one}.npy") for one in hashes]) for folder in self.folders)
            grids = [torch.from_numpy(grid).to(self.device).permute(0, 3, 1, 2) for grid in cached]
        elif augment:
            images = [self.pixels[one] for one in hashes]
            grids = self.extractor(augmented(images, self.size, self.flip, self.device)).grids
        else:
            grids = self._extract(hashes)
        return join_views(self.extractor.sequence(grids), views_present(studies, self.device))

    def prepare(self, studies: Sequence[Study]) -> None:
        """Fill the cache, if there is one. Workers that need the same files at the same time share the work."""
        hashes = sorted({image.sha256 for study in studies for image in study.images})
        portions = [one for one in in_batches(hashes, PORTION) if any(map(self._is_missing, one))]
        taken = []
        for portion in track(portions, "Extracting features", len(portions)) if portions else ():
            try:
                self._fill(portion, wait=False)
            except Timeout:
                taken.append(portion)
        for portion in taken:  # the worker that took it may have died, or filled only its own branch
            self._fill(portion, wait=True)

    @torch.no_grad()
    def _fill(self, portion: Sequence[str], wait: bool) -> None:
        self.extractor.eval()
        with FileLock(self.folders[0] / f"{portion[0]}.lock", blocking=wait):
            for batch in in_batches(list(filter(self._is_missing, portion)), CACHE_BATCH):
                # Rounding depends on the batch's size, so a short one is filled up: a resumed run gets the same bits.
                grids = self._extract([*batch, *[batch[0]] * (CACHE_BATCH - len(batch))])
                for folder, grid in zip(self.folders, grids, strict=True):
                    for one, cells in zip(batch, grid.permute(0, 2, 3, 1).cpu().numpy(), strict=False):
                        with atomic(folder / f"{one}.npy") as partial, partial.open("wb") as file:
                            np.save(file, np.ascontiguousarray(cells))

    def _is_missing(self, image: str) -> bool:
        return not all((folder / f"{image}.npy").exists() for folder in self.folders)

    def _extract(self, hashes: Sequence[str]) -> list[Tensor]:
        return self.extractor(whole([self.pixels[one] for one in hashes], self.size, self.device)).grids


def _branch_identities(model: ReportModel) -> list[str]:
    """For each branch in use, a hash of all that its features depend on."""
    extractor, settings = model.network.extractor, model.settings.extractor
    code = source_digest("components.reader.extractor", "components.data.batches", "components.data.images.pixels")
    whole = digest(code, tensors_digest(extractor.global_cnn.state_dict()), settings.resize, settings.image_size)
    identities = [whole] if extractor.use_global else []
    if extractor.local_cnn is not None:
        crop = settings.model_dump(include={"tau", "scale_heat_map", "min_crop"})
        identities.append(digest(whole, crop, tensors_digest(extractor.local_cnn.state_dict())))
    return identities
