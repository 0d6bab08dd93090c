"""The result of the reader's stage, which the writer consumes."""

import json
import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from glve_cedt.components.reader.extractor import WEIGHTS_FILE
from glve_cedt.infra.steps.context import Artifact
from glve_cedt.infra.storage.tensors import read_tensors

LABELS_FILE = "labels.json"

Thresholds = list[list[float]]  # [view set][finding]


@dataclass(frozen=True)
class TrainedReader:
    output: Artifact  # of fine-tuning. It holds the extractor that the writer shares with the reader.
    findings: tuple[str, ...]
    thresholds: Thresholds  # by the run's `findings` settings
    default_thresholds: Thresholds  # by their defaults

    def at_default_thresholds(self) -> "TrainedReader":
        """The writer is validated with these, so that other `findings` settings train nothing again."""
        return replace(self, thresholds=self.default_thresholds)

    def findings_with_a_threshold(self) -> list[str]:
        """The others are never stated, whatever the views."""
        columns = zip(self.findings, *self.thresholds, strict=True)
        return [name for name, *column in columns if any(map(math.isfinite, column))]

    def state_dict(self) -> dict[str, Tensor]:
        """The weights and thresholds of a `models.reader.Reader`."""
        weights = read_tensors(self.output.folder / WEIGHTS_FILE)
        head = {name: value for name, value in weights.items() if name.startswith("head.")}
        return head | {"thresholds": torch.tensor(self.thresholds)}

    def training_labels(self) -> dict[str, list[float]]:
        """By training study, 1 for each finding that its report states. They are the writer's prompts in training."""
        return json.loads((self.output.folder / LABELS_FILE).read_bytes())
