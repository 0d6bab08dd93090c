"""The transformer's input for a batch of studies: computed by the extractor or, if that is frozen, read from disk."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from glve_cedt.components.data.images.batches import inference_batch, views_present, whole
from glve_cedt.components.data.images.pixels import cache_pixels
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import Study
from glve_cedt.components.training.feature_cache import FeatureCache
from glve_cedt.components.training.images import StudyImages, Transform, image_hashes
from glve_cedt.components.training.loader import Batch, BatchLoad, with_tensors
from glve_cedt.components.writer.extractor import build_extractor, grid_shape
from glve_cedt.components.writer.model import Writer
from glve_cedt.infra.steps.provenance import code_version
from glve_cedt.infra.storage.files import digest
from glve_cedt.infra.storage.tensors import tensors_digest
from glve_cedt.infra.storage.workspace import Workspace
from glve_cedt.models.views import cells_present, join_views

FOR_TRAINING = torch.float16
FOR_SCORING = torch.float32  # so that the scored reports are those that `glve predict` writes
LEAST_DECODING_BATCH = 32


class Features:
    def __init__(
        self, writer: Writer, studies: Sequence[Study], workspace: Workspace, cached_as: torch.dtype | None
    ) -> None:
        """Decodes the studies' images into the workspace. Pass `cached_as` only if the extractor is frozen."""
        settings = writer.settings.extractor
        self.extractor = writer.network.extractor
        self.images = StudyImages(studies, settings.resize, settings.image_size, workspace)
        self.cache = None
        if cached_as:
            shape = grid_shape(self.extractor, settings.image_size)
            self.cache = FeatureCache(self.images, workspace.features, _identities(writer), shape, cached_as)
            self.cache.fill(studies, self._grids, self.device)

    @property
    def device(self) -> torch.device:
        return self.extractor.mean.device

    def batch_load(self, studies: Sequence[Study], augmentation: Transform | None = None) -> BatchLoad:
        """Cached features are those of the whole images, whatever the `augmentation`."""
        hashes, present = image_hashes(studies), views_present(studies)
        if self.cache:
            return self.cache.batch_load(hashes, present)
        return partial(with_tensors, self.images.batch_load(hashes, augmentation), {"present": present})

    def __call__(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """From a loaded batch to features [B, views × cells, width] and their mask."""
        present = batch["present"]
        if not self.cache:
            return join_views(self.extractor.sequence(self.extractor(batch["images"]).grids), present)
        by_view = self.extractor.join_branches(batch["cells"])
        return by_view.unflatten(0, present.shape).flatten(1, 2), cells_present(present, by_view.shape[1])

    @torch.no_grad()
    def of(self, studies: Sequence[Study], description: str) -> Iterator[tuple[Tensor, Tensor]]:
        """The studies' features and masks, batch by batch and without gradients."""
        batches = in_batches(studies, max(LEAST_DECODING_BATCH, inference_batch(self.device)))
        for batch in self.images.loader.tracked(batches, self.batch_load, self.device, description):
            yield self(batch)

    def _grids(self, images: Tensor) -> list[Tensor]:
        return [grid.flatten(2).mT for grid in self.extractor.eval()(images).grids]


def _identities(writer: Writer) -> list[str]:
    """For each branch in use, a hash of all that its features depend on."""
    extractor, settings = writer.network.extractor, writer.settings.extractor
    code = code_version(*(function.__module__ for function in (build_extractor, whole, cache_pixels))).fingerprint
    global_branch = digest(
        code, tensors_digest(extractor.global_cnn.state_dict()), settings.resize, settings.image_size
    )
    identities = [global_branch] if extractor.use_global else []
    if extractor.local_cnn is not None:
        crop = settings.model_dump(include={"tau", "scale_heat_map", "min_crop"})
        identities.append(digest(global_branch, crop, tensors_digest(extractor.local_cnn.state_dict())))
    return identities
