"""Random changes to training images, drawn from torch's generator. Each gives [N, 1, size, size]."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from glve_cedt.components.data.batches import stacked

MEAN_CROP = 0.88  # the share of an image's side that `distorted` keeps


def augmented(images: Sequence[np.ndarray], size: int, flip: bool, device: torch.device) -> Tensor:
    """A random crop of each, drawn from torch's generator."""
    corners = torch.randint(len(images[0]) - size + 1, (len(images), 2)).tolist()
    mirrored = (torch.rand(len(images)) < 0.5).tolist()
    crops = [image[top : top + size, left : left + size] for image, (top, left) in zip(images, corners, strict=True)]
    return stacked([c[:, ::-1] if flip and m else c for c, m in zip(crops, mirrored, strict=True)]).to(device)


def distorted(images: Sequence[np.ndarray], size: int, flip: bool, device: torch.device) -> Tensor:
    """Each turned by up to 8°, cut to between 76 % and all of its side, and with its greys changed."""
    count = len(images)
    angle, zoom, across, down, gamma, contrast, mirrored = 2 * torch.rand(7, count) - 1
    side = MEAN_CROP + 0.12 * zoom
    cos, sin = side * (0.14 * angle).cos(), side * (0.14 * angle).sin()
    way = mirrored.sign() if flip else 1
    room = 1.04 - side
    affine = torch.stack([way * cos, -sin, room * across, way * sin, cos, room * down], dim=1).view(count, 2, 3)
    grid = F.affine_grid(affine.to(device), [count, 1, size, size], align_corners=False)
    cut = F.grid_sample(stacked(images).to(device), grid, align_corners=False)
    gamma, contrast = (change.view(count, 1, 1, 1).to(device) for change in (gamma, contrast))
    return (cut ** (0.3 * gamma).exp() - 0.5) * (1 + 0.2 * contrast) + 0.5
