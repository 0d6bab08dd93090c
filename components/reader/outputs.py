"""The outputs of a reader's members for many studies, before any calibration."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.numpy import load_file
from torch import Tensor
from torch.nn import functional as F

from glve_cedt.infra.storage.tensors import write_tensors
from glve_cedt.models.glve import Extraction

OUTPUTS_FILE = "outputs.safetensors"
PEAK_STEPS = 4  # to a cell


class Outputs(NamedTuple):
    """The peaks and the features are those of each study's first image, which is its frontal if it has one."""

    logits: np.ndarray  # [studies, views, members, findings], and 0 for a missing view
    present: np.ndarray  # [studies, views]
    peaks: np.ndarray  # [studies, findings, 2]: x and y of each map's peak, in fractions of the image
    features: np.ndarray  # [studies, width]: the mean of the global grid

    @classmethod
    def of(cls, present: np.ndarray, batches: Iterable[Extraction]) -> "Outputs":
        """From what GLVE makes of one image for each true entry of `present`, in order."""
        kept = ((batch.fused_logits, _peaks(batch.maps), batch.grids[0].float().mean(dim=1)) for batch in batches)
        logits, peaks, features = (torch.cat(parts).cpu().float().numpy() for parts in zip(*kept, strict=True))
        by_view = np.zeros((*present.shape, *logits.shape[1:]), logits.dtype)
        by_view[present] = logits
        first = first_images(present)
        return cls(by_view, present, peaks[first], features[first])

    @classmethod
    def load(cls, *folders: Path) -> "Outputs":
        """The outputs in these folders, joined in order."""
        parts = [load_file(folder / OUTPUTS_FILE) for folder in folders]
        return cls(*(np.concatenate([part[name] for part in parts]) for name in cls._fields))

    def save(self, folder: Path) -> None:
        write_tensors(folder / OUTPUTS_FILE, {name: torch.from_numpy(array) for name, array in self._asdict().items()})

    @property
    def mean_logits(self) -> np.ndarray:
        """[studies, views, findings]: the members together."""
        return self.logits.mean(axis=2)


def first_images(present: np.ndarray) -> np.ndarray:
    """The position of each study's first image among all the studies' images."""
    counts = present.sum(axis=1)
    return counts.cumsum() - counts


def _peaks(maps: Tensor) -> Tensor:
    smooth = F.interpolate(maps.float(), scale_factor=PEAK_STEPS, mode="bicubic")
    side, hottest = smooth.shape[-1], smooth.flatten(2).argmax(dim=2)
    return (torch.stack([hottest % side, hottest // side], dim=2) + 0.5) / side
