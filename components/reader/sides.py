"""Whether a finding's heat map tells its side, by the reports' wording and the radiologists' boxes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glve_cedt.components.data.labels import NIH_LABELS
from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.assessment import Assessments
from glve_cedt.components.reader.states import STATED, kinds_of
from glve_cedt.components.text.labeller.facts import facts
from glve_cedt.components.text.labeller.lexicon import load_lexicon
from glve_cedt.components.text.labeller.scope import State

ONE_SIDED = (
    *("atelectasis", "consolidation", "infiltration", "lung_opacity", "pneumonia", "scarring"),
    *("granuloma", "lung_lesion", "mass", "nodule"),
    *("blunted_angle", "pleural_effusion", "pleural_other", "pneumothorax", "raised_diaphragm", "fracture"),
)
LEFT, RIGHT, BOTH = "left", "right", "both"
MIDLINE = 0.05  # of the image's width. Nearer to its middle than this, a place has no side.
MIN_PATIENTS, MIN_RIGHT = 20, 0.9


@dataclass(frozen=True)
class SideScore:
    """Of the patients for whom the finding is stated and true, with a known side. One on both sides counts as wrong."""

    patients: int
    right: int

    @property
    def is_reliable(self) -> bool:
        return self.patients >= MIN_PATIENTS and self.right >= MIN_RIGHT * self.patients


def side_at(across: float) -> str | None:
    """A frontal film shows the patient's right on its left."""
    if abs(across - 0.5) < MIDLINE:
        return None
    return RIGHT if across < 0.5 else LEFT


def score_sides(
    studies: Sequence[Study], assessments: Assessments, peaks: np.ndarray, has_frontal: np.ndarray
) -> dict[str, SideScore]:
    """From out-of-fold predictions. `peaks` is [studies, findings, 2]."""
    scores = {}
    for column, finding in enumerate(assessments.findings[: peaks.shape[1]]):
        if finding not in ONE_SIDED:
            continue
        by_patient = {}
        for row in np.flatnonzero(np.isin(assessments.states[:, column], STATED) & has_frontal).tolist():
            told, true = side_at(peaks[row, column, 0]), _true_sides(studies[row], finding)
            if told and true:
                by_patient[studies[row].person] = true == {told}
        if by_patient:
            scores[finding] = SideScore(len(by_patient), sum(by_patient.values()))
    return scores


def _true_sides(study: Study, finding: str) -> set[str]:
    boxed = (finding, *kinds_of(finding))
    boxes = [box for box in study.boxes if NIH_LABELS.get(box.label, box.label) in boxed]
    sides = {side_at((box.left + box.right) / 2) or BOTH for box in boxes}
    for text in (study.report, study.impression):
        for fact in facts(text, load_lexicon()):
            if fact.subject == finding and fact.state != State.ABSENT:
                sides |= fact.details & {LEFT, RIGHT, BOTH}
    return sides
