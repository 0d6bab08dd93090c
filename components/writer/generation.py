"""Reports for many studies."""

from collections.abc import Sequence

import torch

from glve_cedt.components.data.batches import in_batches
from glve_cedt.components.data.records import Study
from glve_cedt.components.writer.features import Features
from glve_cedt.components.writer.model import ReportModel
from glve_cedt.infra.progress import track

BATCH = 32


@torch.no_grad()
def generate(model: ReportModel, features: Features, studies: Sequence[Study]) -> dict[str, str]:
    """Each study's report, by id."""
    features.prepare(studies)
    batches = in_batches(studies, BATCH)
    reports: dict[str, str] = {}
    for batch in track(batches, "Writing reports", len(batches)):
        reports.update(zip((study.id for study in batch), model.write(*features(batch)), strict=True))
    return reports
