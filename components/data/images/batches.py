"""From square grey pixels to the CNNs' input, [N, 1, size, size] between 0 and 1."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from glve_cedt.components.data.records import VIEWS, Study


def whole(images: Sequence[np.ndarray], size: int) -> Tensor:
    """Resize the images without cropping: a centre crop would lose the costophrenic angles."""
    return F.interpolate(stacked(images), size, mode="bilinear", antialias=True)


def stacked(images: Sequence[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(images)).unsqueeze(1) / 255


def views_present(studies: Sequence[Study]) -> list[list[bool]]:
    """[studies][views], true where the study has the view."""
    return [[any(image.view == view for image in study.images) for view in VIEWS] for study in studies]


def inference_batch(device: torch.device) -> int:
    """The batch size for a CNN. A CPU is quickest with a batch that fits its cache, and a GPU with a large one."""
    return 8 if device.type == "cpu" else 64
