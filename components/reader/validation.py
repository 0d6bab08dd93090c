"""What fine-tuning leaves beside its weights: the findings, and the classifier's answers on validation."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from glve_cedt.infra.storage.files import write_json
from glve_cedt.infra.storage.tensors import read_tensors, write_tensors
from glve_cedt.models.reader import across_views

FINDINGS_FILE = "findings.json"
ANSWERS_FILE = "validation.safetensors"


@dataclass(frozen=True)
class ValidationLogits:
    prevalences: dict[str, float]  # in the training reports
    logits: Tensor  # [studies, views, findings]
    present: Tensor  # [studies, views]
    truth: Tensor  # [studies, findings]

    def aurocs(self) -> dict[str, float]:
        """Of the findings that some validation studies have, and some don't."""
        values = auroc(across_views(self.logits, self.present), self.truth).tolist()
        return {name: value for name, value in zip(self.prevalences, values, strict=True) if math.isfinite(value)}

    def save(self, folder: Path) -> None:
        write_json(folder / FINDINGS_FILE, list(self.prevalences.items()))
        write_tensors(folder / ANSWERS_FILE, {"logits": self.logits, "present": self.present, "truth": self.truth})

    @classmethod
    def load(cls, folder: Path) -> "ValidationLogits":
        return cls(dict(json.loads((folder / FINDINGS_FILE).read_bytes())), **read_tensors(folder / ANSWERS_FILE))


def auroc(logits: Tensor, truth: Tensor) -> Tensor:
    """For each column of [studies, findings], how often a positive outranks a negative. NaN without one of each."""
    ranked = logits.T.sort().values.contiguous()
    below, up_to = (torch.searchsorted(ranked, logits.T.contiguous(), right=right) for right in (False, True))
    positives = truth.sum(dim=0)
    return (((below + up_to) / 2 * truth.T).sum(dim=1) - positives**2 / 2) / (positives * (len(truth) - positives))
