"""A member's grids for a batch of images: computed by its backbone or, if that is frozen, read from disk."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from glve_cedt.components.data.images.batches import inference_batch, whole
from glve_cedt.components.data.images.pixels import cache_pixels
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.training.starting_point import StartingPoint
from glve_cedt.components.training.augmentation import Transform, read_images
from glve_cedt.components.training.feature_cache import FeatureCache, FrozenNetwork
from glve_cedt.components.training.loader import Batch, BatchLoad, Loader
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.progress import track
from glve_cedt.infra.steps.context import StepContext
from glve_cedt.infra.steps.provenance import code_version
from glve_cedt.infra.storage.files import digest
from glve_cedt.models.reader import Backbone

CACHED_AS = torch.float16


class MemberInputs:
    def __init__(self, start: StartingPoint, tune: str, studies: Sequence[Study], context: StepContext) -> None:
        self.backbone = start.load().to(choose_device(context.device))
        self.size = start.spec.image_size
        images = (image for study in studies for image in study.images)
        self.pixels = cache_pixels(images, start.spec.resize, context.workspace)
        self.loader = Loader()
        self.shape = self.backbone.grid_shape(self.size)
        self.cache: FeatureCache | None = None
        if tune == "none":
            code = code_version(StartingPoint.__module__, whole.__module__, cache_pixels.__module__).fingerprint
            identity = digest(code, start.fingerprint)
            frozen = FrozenNetwork(partial(_grids, self.backbone), [identity], self.shape, self.size, self.device)
            self.cache = FeatureCache(frozen, self.pixels, context.workspace.features, CACHED_AS, self.loader)
            self.cache.fill(studies)
        else:
            self.backbone.tune(tune == "last", self.size)

    @property
    def device(self) -> torch.device:
        return self.backbone.mean.device

    def batch_load(self, images: Sequence[str], augmentation: Transform | None = None) -> BatchLoad:
        """Cached grids are those of the whole images, whatever the `augmentation`."""
        if self.cache:
            return self.cache.batch_load(images, [[True]] * len(images))
        return partial(read_images, self.pixels, images, augmentation or partial(whole, size=self.size))

    def __call__(self, batch: Batch) -> Tensor:
        """The grids [images, cells, width] of a batch that a `batch_load` has loaded."""
        return batch["cells"][:, 0] if self.cache else self.backbone(batch["images"])

    def of(self, studies: Sequence[Study], description: str) -> Iterator[Tensor]:
        """The grids of all the studies' images, batch by batch."""
        images = [image.sha256 for study in studies for image in study.images]
        batches = in_batches(images, inference_batch(self.device))
        loaded = self.loader(map(self.batch_load, batches), len(batches), self.device)
        return map(self, track(loaded, description, len(batches)))


def _grids(backbone: Backbone, images: Tensor) -> list[Tensor]:
    return [backbone(images)]
