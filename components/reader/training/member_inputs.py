"""A member's input for a batch: the images or, if its backbone is frozen, their grids from disk."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from glve_cedt.components.data.images.batches import inference_batch, whole
from glve_cedt.components.data.images.pixels import cache_pixels
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.training.starting_point import StartingPoint
from glve_cedt.components.training.feature_cache import FeatureCache
from glve_cedt.components.training.images import StudyImages, Transform, image_hashes
from glve_cedt.components.training.loader import Batch, BatchLoad
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.steps.context import StepContext
from glve_cedt.infra.steps.provenance import code_version
from glve_cedt.infra.storage.files import digest
from glve_cedt.models.splitting import InPieces

CACHED_AS = torch.float16


class MemberInputs:
    def __init__(self, start: StartingPoint, studies: Sequence[Study], context: StepContext, *, frozen: bool) -> None:
        self.images = StudyImages(studies, start.spec.resize, start.spec.image_size, context.workspace)
        self.cache: FeatureCache | None = None
        if frozen:
            device = choose_device(context.device)
            backbone = start.load().to(device)
            code = code_version(StartingPoint.__module__, whole.__module__, cache_pixels.__module__).fingerprint
            identity, shape = digest(code, start.fingerprint), backbone.grid_shape(self.images.size)
            self.cache = FeatureCache(self.images, context.workspace.features, [identity], shape, CACHED_AS)
            self.cache.fill(studies, partial(InPieces(), lambda images: [backbone(images)]), device)

    def batch_load(self, hashes: Sequence[str], augmentation: Transform | None = None) -> BatchLoad:
        """Cached grids are those of the whole images, whatever the `augmentation`."""
        if self.cache:
            return self.cache.batch_load(hashes, [[True]] * len(hashes))
        return self.images.batch_load(hashes, augmentation)

    def __call__(self, batch: Batch) -> Tensor:
        """The input in a batch that a `batch_load` has loaded."""
        return batch["cells"][:, 0] if self.cache else batch["images"]

    def of(self, studies: Sequence[Study], device: torch.device, description: str) -> Iterator[Tensor]:
        """The input for all the studies' images, batch by batch."""
        batches = in_batches(image_hashes(studies), inference_batch(device))
        return map(self, self.images.loader.tracked(batches, self.batch_load, device, description))
