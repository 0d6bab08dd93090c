"""The reader's logits on the validation studies, from which its epoch is chosen and its thresholds are set."""

import json
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from glve_cedt.components.reader.auroc import auroc_by_label
from glve_cedt.infra.storage.files import write_json
from glve_cedt.infra.storage.tensors import read_tensors, write_tensors
from glve_cedt.models.reader import across_views

FINDINGS_FILE = "findings.json"
LOGITS_FILE = "validation.safetensors"


@dataclass(frozen=True)
class ValidationLogits:
    prevalences: dict[str, float]  # in the training reports
    logits: Tensor  # [studies, views, findings]
    present: Tensor  # [studies, views]
    truth: Tensor  # [studies, findings]

    def aurocs(self) -> dict[str, float]:
        """Of the findings that some validation studies have, and some don't."""
        logits = across_views(self.logits, self.present)
        aurocs = auroc_by_label(self.prevalences, self.truth.cpu().numpy(), logits.cpu().numpy())
        return {name: value for name, value in aurocs.items() if value is not None}

    def save(self, folder: Path) -> None:
        write_json(folder / FINDINGS_FILE, list(self.prevalences.items()))
        write_tensors(folder / LOGITS_FILE, {"logits": self.logits, "present": self.present, "truth": self.truth})

    @classmethod
    def load(cls, folder: Path) -> "ValidationLogits":
        return cls(dict(json.loads((folder / FINDINGS_FILE).read_bytes())), **read_tensors(folder / LOGITS_FILE))
