"""From square grey pixels to the CNNs' input, [N, 1, size, size] between 0 and 1."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from glve_cedt.components.data.records import VIEWS, Study

T = TypeVar("T")


def whole(images: Sequence[np.ndarray], size: int, device: torch.device) -> Tensor:
    """Nothing is cut off: a centre crop would lose the costophrenic angles."""
    return F.interpolate(stacked(images), size, mode="bilinear", antialias=True).to(device)


def views_present(studies: Sequence[Study], device: torch.device) -> Tensor:
    """[studies, views], true where the study has the view."""
    present = [[any(image.view == view for image in study.images) for view in VIEWS] for study in studies]
    return torch.tensor(present, device=device)


def in_batches(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def stacked(images: Sequence[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(images)).unsqueeze(1) / 255
