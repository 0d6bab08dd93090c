"""A whole reader, as it is stored: its members, their calibration and the input check."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from glve_cedt.components.data.images.batches import inference_batch, whole
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.reader.assessment import Assessment
from glve_cedt.components.reader.description import ReaderDescription
from glve_cedt.components.reader.ensemble import Ensemble
from glve_cedt.components.reader.input_check.model import InputCheck
from glve_cedt.components.reader.outputs import by_view
from glve_cedt.infra.steps.context import Artifact, StepContext
from glve_cedt.infra.storage.files import atomic, copy_folder


class StudyReading(NamedTuple):
    assessment: Assessment
    maps: dict[str, np.ndarray]  # by finding, [rows, columns] over the frontal image


class Reader:
    """Runs on the CPU."""

    def __init__(self, folder: Path) -> None:
        self.description = ReaderDescription.load(folder)
        self.ensemble, self.input_check = Ensemble.load(folder), InputCheck.load(folder)
        self.backbone = self.ensemble.layout.backbone

    @torch.no_grad()
    def read(self, squares: Sequence[np.ndarray], present: np.ndarray) -> list[StudyReading]:
        """There is an image, with the side `backbone.resize`, for each true entry of `present` [studies, views]."""
        batches = in_batches(squares, inference_batch(torch.device("cpu")))
        parts = zip(*(self.ensemble.network(whole(batch, self.backbone.image_size)) for batch in batches), strict=True)
        logits, maps = (by_view(torch.cat(part).numpy(), present) for part in parts)
        assessments = self.description.calibration.assess(logits.mean(axis=2), present).each()
        shown = {name: self.description.findings.index(name) for name in self.description.shown_maps}
        return [
            StudyReading(assessment, {name: frontal[at].copy() for name, at in shown.items() if has_frontal})
            for assessment, frontal, has_frontal in zip(assessments, maps[:, 0], present[:, 0], strict=True)
        ]


def assemble_reader(
    ensemble: Artifact, check: Artifact, description: ReaderDescription, *, context: StepContext
) -> None:
    """The step's output is the reader."""
    with atomic(context.output) as folder:
        for part in (ensemble, check):
            copy_folder(part.folder, folder)
        description.save(folder)
