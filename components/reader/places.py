"""Whether a finding's heat map tells its side and its zone, by the reports' wording and the radiologists' boxes."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from glve_cedt.components.data.labels import NIH_LABELS
from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.assessment import Assessments
from glve_cedt.components.reader.states import STATED, kinds_of
from glve_cedt.components.text.labeller.facts import Fact, facts
from glve_cedt.components.text.labeller.lexicon import load_lexicon
from glve_cedt.components.text.labeller.scope import State

IN_THE_LUNGS = (
    *("atelectasis", "consolidation", "infiltration", "lung_opacity", "pneumonia", "scarring"),
    *("granuloma", "lung_lesion", "mass", "nodule"),
)
ONE_SIDED = (
    *IN_THE_LUNGS,
    *("blunted_angle", "pleural_effusion", "pleural_other", "pneumothorax", "raised_diaphragm", "fracture"),
)
LEFT, RIGHT, BOTH = "left", "right", "both"
UPPER, MIDDLE, LOWER = "upper zone", "middle zone", "lower zone"
ZONE_WORDS = {
    UPPER: re.compile(r"\b(upper(?! limit| normal)|(bi)?apical|apex|apices|suprahilar)\b", re.IGNORECASE),
    MIDDLE: re.compile(r"\b(mid|middle|midlung|perihilar|lingular?)\b", re.IGNORECASE),
    LOWER: re.compile(r"\b(lower|bases?|(bi)?bas(al|ilar)|retrocardiac)\b", re.IGNORECASE),
}
MIN_PATIENTS, MIN_RIGHT = 20, 0.9


@dataclass(frozen=True)
class PlaceScore:
    """Of the patients for whom the finding is stated and true, with a known place. One in two counts as wrong."""

    patients: int
    right: int

    @property
    def is_reliable(self) -> bool:
        return self.patients >= MIN_PATIENTS and self.right >= MIN_RIGHT * self.patients


@dataclass(frozen=True)
class Axis:
    """A direction on the frontal image, with a place at each end. What lies between them is never told."""

    findings: tuple[str, ...]
    coordinate: int  # 0 across the image, and 1 down it
    ends: tuple[str, str]
    between: tuple[float, float]  # in fractions of the image
    named_in: Callable[[str, Fact], set[str]]  # the places that a report gives for one of its facts

    def place_at(self, point: Sequence[float] | np.ndarray) -> str | None:
        position = point[self.coordinate]
        if self.between[0] < position < self.between[1]:
            return None
        return self.ends[0] if position <= self.between[0] else self.ends[1]

    def score(
        self, studies: Sequence[Study], assessments: Assessments, peaks: np.ndarray, has_frontal: np.ndarray
    ) -> dict[str, PlaceScore]:
        """From out-of-fold predictions. `peaks` is [studies, findings, 2]."""
        scores = {}
        for column, finding in enumerate(assessments.findings[: peaks.shape[1]]):
            if finding not in self.findings:
                continue
            by_patient = {}
            for row in np.flatnonzero(np.isin(assessments.states[:, column], STATED) & has_frontal).tolist():
                told, true = self.place_at(peaks[row, column]), self._true_places(studies[row], finding)
                if told and true:
                    by_patient[studies[row].person] = true == {told}
            if by_patient:
                scores[finding] = PlaceScore(len(by_patient), sum(by_patient.values()))
        return scores

    def _true_places(self, study: Study, finding: str) -> set[str]:
        boxed = (finding, *kinds_of(finding))
        boxes = [box for box in study.boxes if NIH_LABELS.get(box.label, box.label) in boxed]
        places = {self.place_at([(box.left + box.right) / 2, (box.top + box.bottom) / 2]) or BOTH for box in boxes}
        for text in (study.report, study.impression):
            for fact in facts(text, load_lexicon()):
                if fact.subject == finding and fact.state != State.ABSENT:
                    places |= self.named_in(text, fact)
        return places


def _sides_named(text: str, fact: Fact) -> set[str]:
    return {LEFT, RIGHT, BOTH} & fact.details


def _zones_named(text: str, fact: Fact) -> set[str]:
    """Any that the fact's sentence has."""
    sentence = text[: fact.start].rpartition(". ")[2] + text[fact.start :].partition(". ")[0]
    return {zone for zone, words in ZONE_WORDS.items() if words.search(sentence)}


SIDE = Axis(ONE_SIDED, 0, (RIGHT, LEFT), (0.45, 0.55), _sides_named)  # a film shows the patient's right on its left
ZONE = Axis(IN_THE_LUNGS, 1, (UPPER, LOWER), (0.35, 0.55), _zones_named)  # about a third of the lungs' height each
