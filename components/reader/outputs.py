"""What a reader's networks make of many studies, before any calibration."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.numpy import load_file
from torch import Tensor
from torch.nn import functional as F

from glve_cedt.components.data.images.batches import views_present
from glve_cedt.components.data.records import Study
from glve_cedt.infra.storage.tensors import write_tensors
from glve_cedt.models.reader import Evidence

OUTPUTS_FILE = "outputs.safetensors"
PEAK_STEPS = 4  # to a cell


class Outputs(NamedTuple):
    logits: np.ndarray  # [studies, views, members, findings], and 0 for a missing view
    present: np.ndarray  # [studies, views]
    peaks: np.ndarray  # [studies, findings, 2]: x and y of the first image's maps, in fractions of it

    @classmethod
    def of(cls, studies: Sequence[Study], batches: Iterable[Evidence]) -> "Outputs":
        """From the members' evidence on all the studies' images, in order."""
        logits, peaks = zip(
            *((one.logits.float().cpu(), _peaks(one.maps.float()).cpu()) for one in batches), strict=True
        )
        present = np.array(views_present(studies))
        firsts = present.sum(axis=1).cumsum() - present.sum(axis=1)
        return cls(by_view(torch.cat(logits).numpy(), present), present, torch.cat(peaks).numpy()[firsts])

    @classmethod
    def load(cls, *folders: Path) -> "Outputs":
        """The studies of one folder after those of another."""
        parts = [load_file(folder / OUTPUTS_FILE) for folder in folders]
        return cls(*(np.concatenate([part[name] for part in parts]) for name in cls._fields))

    def save(self, folder: Path) -> None:
        write_tensors(folder / OUTPUTS_FILE, {name: torch.from_numpy(one) for name, one in self._asdict().items()})

    @property
    def mean_logits(self) -> np.ndarray:
        """[studies, views, findings]: the members together."""
        return self.logits.mean(axis=2)


def by_view(rows: np.ndarray, present: np.ndarray) -> np.ndarray:
    """A row for each true entry of `present`, to [studies, views, ...]."""
    spread = np.zeros((*present.shape, *rows.shape[1:]), rows.dtype)
    spread[present] = rows
    return spread


def _peaks(maps: Tensor) -> Tensor:
    smooth = F.interpolate(maps, scale_factor=PEAK_STEPS, mode="bicubic")
    side, hottest = smooth.shape[-1], smooth.flatten(2).argmax(dim=2)
    return (torch.stack([hottest % side, hottest // side], dim=2) + 0.5) / side
