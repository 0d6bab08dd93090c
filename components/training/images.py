"""Loading batches of images [N, 1, size, size], whole or with random augmentation from torch's generator."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from glve_cedt.components.data.images.batches import inference_batch, stacked, whole
from glve_cedt.components.data.images.pixels import Pixels, cache_pixels
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import Study
from glve_cedt.components.training.loader import Batch, BatchLoad, Loader
from glve_cedt.infra.storage.workspace import Workspace

LEAST_CROP = 0.76  # the share of an image's side that `distorted` keeps
MEAN_CROP = (1 + LEAST_CROP) / 2

Transform = Callable[[Sequence[np.ndarray]], Tensor]


class StudyImages:
    """Decodes the studies' images into the workspace at the side `resize`, and loads them at the side `size`."""

    def __init__(self, studies: Iterable[Study], resize: int, size: int, workspace: Workspace) -> None:
        self.pixels = cache_pixels((image for study in studies for image in study.images), resize, workspace)
        self.size = size
        self.loader = Loader()

    def batch_load(self, hashes: Sequence[str], augmentation: Transform | None = None) -> BatchLoad:
        return partial(_read, self.pixels, hashes, augmentation or partial(whole, size=self.size))

    def of(self, studies: Sequence[Study], device: torch.device, description: str) -> Iterator[Tensor]:
        """Yields the studies' images without augmentation, in batches on the device."""
        batches = in_batches(image_hashes(studies), inference_batch(device))
        return (batch["images"] for batch in self.loader.tracked(batches, self.batch_load, device, description))


def image_hashes(studies: Iterable[Study]) -> list[str]:
    return [image.sha256 for study in studies for image in study.images]


def _read(pixels: Pixels, hashes: Sequence[str], transform: Transform) -> Batch:
    return {"images": transform([pixels[sha256] for sha256 in hashes])}


def cropped(images: Sequence[np.ndarray], size: int, flip: bool) -> Tensor:
    from torchvision.transforms import v2  # the import takes a second, and only training needs it

    return _each(images, v2.Compose([v2.RandomCrop(size), v2.RandomHorizontalFlip(0.5 if flip else 0)]))


def distorted(images: Sequence[np.ndarray], size: int, flip: bool) -> Tensor:
    """Rotates each image by up to 8°, crops it to 76–100 % of its side, and changes its gamma and contrast."""
    from torchvision.transforms import v2

    changes = [
        v2.RandomRotation(8, v2.InterpolationMode.BILINEAR),
        v2.RandomResizedCrop(size, scale=(LEAST_CROP**2, 1), ratio=(1, 1)),
        v2.RandomHorizontalFlip(0.5 if flip else 0),
        lambda image: v2.functional.adjust_gamma(image, math.exp(0.6 * torch.rand(()) - 0.3)),
        v2.ColorJitter(contrast=0.2),
    ]
    return _each(images, v2.Compose(changes))


def _each(images: Sequence[np.ndarray], transform: Callable[[Image.Image], Image.Image]) -> Tensor:
    """Uses Pillow images: tensors are slower here, and their rounding would depend on the number of threads."""
    return stacked([np.asarray(transform(Image.fromarray(image))) for image in images])
