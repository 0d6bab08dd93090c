"""Whether an image is a chest X-ray, upright, with white bones, and like the training data.

A frozen CNN describes it. Linear classifiers and one Gaussian judge that description, so no patient's image is stored.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from glve_cedt.components.data.batches import whole
from glve_cedt.components.reader.backbone import BackboneSpec
from glve_cedt.infra.storage.descriptions import read_description, write_description
from glve_cedt.infra.storage.tensors import read_tensors, write_tensors

FORMAT_VERSION = 1
DESCRIPTION_FILE, WEIGHTS_FILE = "input-check.json", "input-check.safetensors"
QUARTERS = 4


class Judgement(NamedTuple):
    not_chest: bool
    turned: bool
    inverted: bool
    unfamiliar: bool


@dataclass(frozen=True)
class Layout:
    backbone: BackboneSpec
    width: int


class InputCheck(nn.Module):
    centre: Tensor
    whitening: Tensor
    familiar_distance: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout, self.backbone = layout, layout.backbone.build()
        self.classifiers = nn.Linear(QUARTERS * layout.width + 1, 3)  # the first three of a Judgement
        self.register_buffer("centre", torch.zeros(layout.width))
        self.register_buffer("whitening", torch.eye(layout.width))
        self.register_buffer("familiar_distance", torch.zeros(()))

    @classmethod
    def load(cls, folder: Path) -> "InputCheck":
        with read_description(folder / DESCRIPTION_FILE, Layout, FORMAT_VERSION) as layout:
            check = cls(layout)
            check.load_state_dict(read_tensors(folder / WEIGHTS_FILE))
        return check.eval()

    def save(self, folder: Path) -> None:
        write_description(folder / DESCRIPTION_FILE, self.layout, FORMAT_VERSION)
        write_tensors(folder / WEIGHTS_FILE, self.state_dict())

    @torch.no_grad()
    def judge(self, squares: Sequence[np.ndarray]) -> list[Judgement]:
        features = self.features(whole(squares, self.layout.backbone.image_size).to(self.centre.device))
        unfamiliar = self.distance(features) > self.familiar_distance
        flags = torch.column_stack([self.classifiers(self.with_distance(features)) > 0, unfamiliar])
        return [Judgement(*row) for row in flags.tolist()]

    def features(self, images: Tensor) -> Tensor:
        """[N, quarters, width]. The root evens out the few channels that fire strongly."""
        cells = self.backbone(images).float()
        grid = cells.mT.unflatten(2, (round(cells.shape[1] ** 0.5), -1))
        return F.adaptive_avg_pool2d(grid.cpu(), 2).flatten(2).mT.clamp_min(0).sqrt().to(cells.device)

    def distance(self, features: Tensor) -> Tensor:
        """The logarithm of Mahalanobis' distance from the training films."""
        return ((features.mean(dim=1) - self.centre) @ self.whitening).norm(dim=1).clamp_min(1e-6).log()

    def with_distance(self, features: Tensor) -> Tensor:
        return torch.column_stack([features.flatten(1), self.distance(features)])
