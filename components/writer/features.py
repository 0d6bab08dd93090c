"""The transformer's input for a batch of studies: computed by the extractor or, if that is frozen, read from disk."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial

import torch
from torch import Tensor

from glve_cedt.components.data.images.batches import inference_batch, views_present, whole
from glve_cedt.components.data.images.scan import cache_pixels
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.ensemble import Ensemble
from glve_cedt.components.training.loader import (
    Batch,
    BatchLoad,
    FeatureCache,
    StudyImages,
    Transform,
    image_hashes,
    with_tensors,
)
from glve_cedt.components.writer.model import Writer
from glve_cedt.infra.steps.provenance import code_version
from glve_cedt.infra.storage.files import digest
from glve_cedt.infra.storage.tensors import tensors_digest
from glve_cedt.infra.storage.workspace import Workspace
from glve_cedt.models.glve import cells_present, join_views

FOR_TRAINING = torch.float16
FOR_SCORING = torch.float32  # so that the scored reports are those that `glve predict` writes
LEAST_DECODING_BATCH = 32
LARGEST_CACHE = 20 * 10**9  # bytes. For more studies than that, a frozen extractor runs on each batch.


class Features:
    def __init__(
        self, writer: Writer, studies: Sequence[Study], workspace: Workspace, cached_as: torch.dtype | None
    ) -> None:
        """Decodes the studies' images into the workspace. Pass `cached_as` only if the extractor is frozen."""
        backbone = writer.extractor.spec.backbone
        self.extractor, self.layout = writer.extractor.network, writer.layout
        self.images = StudyImages(studies, backbone.resize, backbone.image_size, workspace)
        self.cache, self.is_frozen = None, bool(cached_as)
        if not cached_as:
            return
        branches, cells, width = cached_shape(writer)
        if len(image_hashes(studies)) * branches * cells * width * cached_as.itemsize <= LARGEST_CACHE:
            identities = _identities(writer, cells)
            self.cache = FeatureCache(self.images, workspace.features, identities, (cells, width), cached_as)
            self.cache.fill(studies, self._grids, self.device)

    @property
    def device(self) -> torch.device:
        return self.extractor.device

    def batch_load(self, studies: Sequence[Study], augmentation: Transform | None = None) -> BatchLoad:
        """A frozen extractor's features are those of the whole images, whatever the `augmentation`."""
        hashes, present = image_hashes(studies), views_present(studies)
        if self.cache:
            return self.cache.batch_load(hashes, present)
        load = self.images.batch_load(hashes, None if self.is_frozen else augmentation)
        return partial(with_tensors, load, {"present": present})

    def __call__(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """From a loaded batch to features [B, views × cells, width] and their mask."""
        present = batch["present"]
        if not self.cache:
            with torch.set_grad_enabled(torch.is_grad_enabled() and not self.is_frozen):
                return join_views(self.layout.sequence(self.extractor(batch["images"]).grids), present)
        by_view = self.layout.joined(batch["cells"])
        return by_view.unflatten(0, present.shape).flatten(1, 2), cells_present(present, by_view.shape[1])

    @torch.no_grad()
    def of(self, studies: Sequence[Study], description: str) -> Iterator[tuple[Tensor, Tensor]]:
        """The studies' features and masks, batch by batch and without gradients."""
        batches = in_batches(studies, max(LEAST_DECODING_BATCH, inference_batch(self.device)))
        for batch in self.images.loader.tracked(batches, self.batch_load, self.device, description):
            yield self(batch)

    def _grids(self, images: Tensor) -> list[Tensor]:
        return self.layout.chosen(self.extractor.eval()(images).grids)


@torch.no_grad()
def cached_shape(writer: Writer) -> tuple[int, int, int]:
    """Of one image's features: the branches in use, the cells of each, and their width."""
    glve, size = writer.extractor.network, writer.extractor.spec.backbone.image_size
    grids = writer.layout.chosen(glve.eval()(torch.zeros(1, 1, size, size, device=glve.device)).grids)
    return len(grids), grids[0].shape[1], grids[0].shape[2]


def _identities(writer: Writer, cells: int) -> list[str]:
    """For each branch in use, a hash of all that its features depend on."""
    glve, spec = writer.extractor.network, writer.extractor.spec
    code = code_version(*(part.__module__ for part in (Ensemble, whole, cache_pixels))).fingerprint
    sizes = spec.backbone.resize, spec.backbone.image_size, cells
    identities = [digest(code, tensors_digest(glve.global_branch.state_dict()), sizes)]
    if glve.local_branch:
        identities.append(digest(identities[0], asdict(spec.local), tensors_digest(glve.local_branch.state_dict())))
    return identities if writer.layout.use_global else identities[-1:]
