"""Whether an image is a chest X-ray, upright, with white bones, and like the training data.

A frozen CNN and a thumbnail give its features, which linear classifiers and a Gaussian score. No image is stored.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from glve_cedt.components.data.images.batches import whole
from glve_cedt.components.reader.ensemble import BackboneSpec
from glve_cedt.infra.storage.descriptions import read_description, write_description
from glve_cedt.infra.storage.tensors import read_tensors, write_tensors
from glve_cedt.models.backbones import as_square

FORMAT_VERSION = 1
DESCRIPTION_FILE, WEIGHTS_FILE = "input-check.json", "input-check.safetensors"
QUARTERS = 4  # the CNN's grid is pooled to 2 × 2
THUMBNAIL = 8  # its side, in pixels
OUTLINES = 24
TURNS = (1, 2, 3)  # by 90°
BORDERLINE = 0.2  # below the limit of the log distance, where up to a tenth of the chest films lie


class InputFaults(NamedTuple):
    not_chest: bool
    turned: bool
    inverted: bool
    unfamiliar: bool

    @property
    def found(self) -> list[str]:
        return [name for name, is_found in self._asdict().items() if is_found]


@dataclass(frozen=True)
class InputCheckSpec:
    backbone: BackboneSpec
    width: int


class InputCheck(nn.Module):
    outlines: Tensor  # mean thumbnails of chests, at each turn and inverted too, with a length of 1
    centre: Tensor
    whitening: Tensor
    familiar: Tensor  # the limits of `strangeness`, above which an image is unfamiliar

    def __init__(self, spec: InputCheckSpec) -> None:
        super().__init__()
        self.spec = spec
        self.backbone = spec.backbone.build()
        self.classifiers = nn.Linear(QUARTERS * spec.width + THUMBNAIL**2 + 2, 3)  # not chest, turned, inverted
        self.register_buffer("outlines", torch.zeros(OUTLINES, THUMBNAIL**2))
        self.register_buffer("centre", torch.zeros(spec.width))
        self.register_buffer("whitening", torch.eye(spec.width))
        self.register_buffer("familiar", torch.zeros(2))

    @classmethod
    def load(cls, folder: Path) -> "InputCheck":
        with read_description(folder / DESCRIPTION_FILE, InputCheckSpec, FORMAT_VERSION) as spec:
            check = cls(spec)
            check.load_state_dict(read_tensors(folder / WEIGHTS_FILE))
        return check.eval()

    def save(self, folder: Path) -> None:
        """The CNN's kernels are stored in half precision, which rounds its features by about a thousandth."""
        write_description(folder / DESCRIPTION_FILE, self.spec, FORMAT_VERSION)
        kernels = {name: value.half() for name, value in self.state_dict().items() if value.ndim == 4}
        write_tensors(folder / WEIGHTS_FILE, self.state_dict() | kernels)

    @torch.no_grad()
    def judge(self, squares: Sequence[np.ndarray]) -> list[InputFaults]:
        """A second look, at turned copies, settles the few images that the first leaves in doubt."""
        inputs, judged = self.inputs_of(squares), []
        near_the_limit = (self.strangeness(inputs)[:, 1] > self.familiar[1] - BORDERLINE).tolist()
        for square, faults, is_borderline in zip(squares, self._faults(inputs), near_the_limit, strict=True):
            if (faults.turned or faults.inverted) and not faults.not_chest:
                judged.append(self._confirmed(square, faults))
            elif is_borderline and not any(faults):
                judged.append(faults._replace(unfamiliar=not self._turns_like_a_chest(square)))
            else:
                judged.append(faults)
        return judged

    def _faults(self, inputs: Tensor) -> list[InputFaults]:
        unfamiliar = (self.strangeness(inputs) > self.familiar).any(dim=1)
        flags = torch.column_stack([self.classifiers(inputs) > 0, unfamiliar])
        return [InputFaults(*row) for row in flags.tolist()]

    def _turns_like_a_chest(self, square: np.ndarray) -> bool:
        """A chest's turned copies are known for turned chests, and those of another subject seldom are."""
        copies = self._faults(self.inputs_of([np.rot90(square, turn) for turn in TURNS]))
        return 2 * sum(copy.turned and not copy.not_chest for copy in copies) > len(copies)

    def _confirmed(self, square: np.ndarray, faults: InputFaults) -> InputFaults:
        """An image is called turned or inverted only if putting that right gives a chest film without a fault."""
        with_white_bones = 255 - square if faults.inverted else square
        turns = TURNS if faults.turned else (0,)
        corrected = self._faults(self.inputs_of([np.rot90(with_white_bones, turn) for turn in turns]))
        if any(not any(its_faults) for its_faults in corrected):
            return faults
        not_chest = any(other.not_chest for other in corrected)
        return InputFaults(not_chest, turned=False, inverted=False, unfamiliar=True)

    def inputs_of(self, squares: Sequence[np.ndarray]) -> Tensor:
        return self.classifier_inputs(self.features(whole(squares, self.spec.backbone.image_size)))

    def features(self, images: Tensor) -> Tensor:
        """Each quarter's channels and then the thumbnail, on the CPU. The square root damps the strong channels."""
        cells = self.backbone(images.to(self.backbone.mean.device)).float().cpu()
        quarters = F.adaptive_avg_pool2d(as_square(cells), 2).flatten(2).mT
        thumbnail = F.layer_norm(F.adaptive_avg_pool2d(images.cpu(), THUMBNAIL).flatten(1), [THUMBNAIL**2], eps=1e-3)
        return torch.cat([quarters.flatten(1).clamp_min(0).sqrt(), thumbnail], dim=1)

    def pooled(self, features: Tensor) -> Tensor:
        return features[:, : -(THUMBNAIL**2)].unflatten(1, (QUARTERS, -1)).mean(dim=1)

    def classifier_inputs(self, features: Tensor) -> Tensor:
        """The features, the best correlation with an outline, and the log Mahalanobis distance from training films."""
        likeness = (features[:, -(THUMBNAIL**2) :] @ self.outlines.T).amax(dim=1) / THUMBNAIL
        distance = ((self.pooled(features) - self.centre) @ self.whitening).norm(dim=1)
        return torch.column_stack([features, likeness, distance.clamp_min(1e-6).log()])

    def strangeness(self, inputs: Tensor) -> Tensor:
        """[images, 2]: the log-odds that it is not a chest, and the log distance from the training films."""
        return torch.column_stack([self.classifiers(inputs)[:, 0], inputs[:, -1]])
