"""Loading batches of images [N, 1, size, size], whole or with random augmentation from torch's generator."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from glve_cedt.components.data.images.batches import inference_batch, stacked, whole
from glve_cedt.components.data.images.pixels import Pixels
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.training.loader import Batch, Loader
from glve_cedt.infra.progress import track

LEAST_CROP = 0.76  # the share of an image's side that `distorted` keeps
MEAN_CROP = (1 + LEAST_CROP) / 2

Transform = Callable[[Sequence[np.ndarray]], Tensor]


def read_images(pixels: Pixels, hashes: Sequence[str], transform: Transform, **others: Sequence[object]) -> Batch:
    """The batch has the `images`, and each of the `others` as a tensor."""
    images = transform([pixels[sha256] for sha256 in hashes])
    return {"images": images, **{name: torch.tensor(values) for name, values in others.items()}}


def whole_images(
    pixels: Pixels, hashes: Sequence[str], size: int, loader: Loader, device: torch.device, description: str
) -> Iterator[Tensor]:
    """Yields the images without augmentation, in batches on the device."""
    batches = in_batches(hashes, inference_batch(device))
    loads = (partial(read_images, pixels, batch, partial(whole, size=size)) for batch in batches)
    return (batch["images"] for batch in track(loader(loads, len(batches), device), description, len(batches)))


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
