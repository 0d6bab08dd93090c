"""The transformer's input for a batch of studies: computed by the extractor or, if that is frozen, read from disk."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from glve_cedt.components.data.batches import in_batches, views_present, whole
from glve_cedt.components.data.images.pixels import Pixels, cache_pixels
from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.extractor import build_extractor
from glve_cedt.components.training.augmentation import augmented
from glve_cedt.components.writer.model import ReportModel
from glve_cedt.infra.progress import track
from glve_cedt.infra.steps.provenance import code_version
from glve_cedt.infra.storage.files import atomic, digest
from glve_cedt.infra.storage.tensors import tensors_digest
from glve_cedt.infra.storage.workspace import Workspace
from glve_cedt.models.views import join_views

CACHE_BATCH = 8
DECODING_BATCH = 32
PORTION = 64  # images that a worker takes at a time


class Features:
    def __init__(self, model: ReportModel, pixels: Pixels, cache: Path | None = None, flip: bool = False) -> None:
        """Give `cache` only for a frozen extractor. Seeds and variants with the same branch share its files."""
        self.extractor = model.writer.extractor
        self.device = self.extractor.mean.device
        self.size = model.settings.extractor.image_size
        self.pixels = pixels
        self.flip = flip
        self.folders = [cache / "features" / name for name in _branch_identities(model)] if cache else []

    @classmethod
    def of(
        cls, model: ReportModel, studies: Sequence[Study], workspace: Workspace, cached: bool, flip: bool = False
    ) -> "Features":
        """For these studies, whose images are first decoded into the workspace's cache."""
        images = (image for study in studies for image in study.images)
        pixels = cache_pixels(images, model.settings.extractor.resize, workspace)
        return cls(model, pixels, workspace.cache if cached else None, flip)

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

    def for_decoding(self, studies: Sequence[Study]) -> Iterator[tuple[Tensor, Tensor]]:
        """The studies' features and masks, batch by batch and without gradients."""
        self.prepare(studies)
        batches = in_batches(studies, DECODING_BATCH)
        return map(torch.no_grad()(self), track(batches, "Writing reports", len(batches)))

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
                # Rounding depends on the batch size. Padding a short batch gives a resumed run the same features.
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
