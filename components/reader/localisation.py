"""Whether a finding's heat map is good enough to show, and to tell the finding's side and zone.

A map is shown if it finds the radiologists' boxes better than the finding's mean box, which sees no image. Sides and
zones are checked against the reports' wording and the boxes.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from glve_cedt.components.data.records import NIH_LABELS, Study
from glve_cedt.components.reader.assessment import STATED, Assessments, kinds_of
from glve_cedt.components.text.labeller.labels import Fact, facts
from glve_cedt.components.text.labeller.lexicon import load_lexicon
from glve_cedt.components.text.labeller.scope import State

MIN_PATIENTS = 10

Bounds = tuple[float, float, float, float]  # left, top, right, bottom, in fractions of the image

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
MIN_PATIENTS_FOR_A_PLACE, MIN_RIGHT = 20, 0.9


@dataclass(frozen=True)
class MapScore:
    """The map's box is the mean box, moved so that its centre is the map's peak."""

    boxes: int
    hits: float  # the share of the boxes that hold the peak
    blind_hits: float  # the share that hold the centre of the mean box
    iou: float
    blind_iou: float
    wins: bool  # the gain in IoU is above 0, with 95 % confidence over patients


def mean_boxes(studies: Sequence[Study]) -> dict[str, Bounds]:
    """The mean box of each finding that has boxes for at least MIN_PATIENTS patients."""
    return {
        finding: tuple(boxes.mean(axis=0).tolist())
        for finding, (rows, boxes) in _boxes(studies).items()
        if len({studies[row].person for row in rows}) >= MIN_PATIENTS
    }


def score_maps(
    studies: Sequence[Study], findings: Sequence[str], peaks: np.ndarray, usual: Mapping[str, Bounds]
) -> dict[str, MapScore]:
    """`peaks` is [studies, findings, 2], from out-of-fold predictions. `usual` has the mean boxes."""
    scores = {}
    for finding, (rows, boxes) in _boxes(studies).items():
        if finding in usual and finding in findings:
            mean = np.array([usual[finding]])
            centre = (mean[:, :2] + mean[:, 2:]) / 2
            peak = peaks[rows, findings.index(finding)]
            iou = _iou((mean + np.tile(peak - centre, 2)).clip(0, 1), boxes)
            blind_iou = _iou(mean, boxes)
            wins = _is_above_zero(iou - blind_iou, [studies[row].person for row in rows])
            hits, blind_hits = _hits(peak, boxes), _hits(centre, boxes)
            scores[finding] = MapScore(len(rows), hits, blind_hits, float(iou.mean()), float(blind_iou.mean()), wins)
    return scores


def _boxes(studies: Sequence[Study]) -> dict[str, tuple[list[int], np.ndarray]]:
    """By finding, each box's study and its bounds."""
    rows = defaultdict(list)
    bounds = defaultdict(list)
    for row, study in enumerate(studies):
        for box in study.boxes:
            finding = NIH_LABELS.get(box.label, box.label)
            rows[finding].append(row)
            bounds[finding].append((box.left, box.top, box.right, box.bottom))
    return {finding: (rows[finding], np.array(bounds[finding])) for finding in sorted(rows)}


def _hits(points: np.ndarray, boxes: np.ndarray) -> float:
    return float(((boxes[:, :2] <= points) & (points <= boxes[:, 2:])).all(axis=1).mean())


def _iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    shared = (np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2])).clip(0).prod(axis=1)
    return shared / (sum((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (a, b)) - shared)


def _is_above_zero(gains: np.ndarray, patients: Sequence[tuple[str, str]]) -> bool:
    """A one-sided t-test at 95 %, on each patient's mean gain."""
    groups = np.unique(patients, axis=0, return_inverse=True)[1]
    means = np.bincount(groups, gains) / np.bincount(groups)
    count = len(means)
    return count >= MIN_PATIENTS and bool(means.mean() > stdtrit(count - 1, 0.95) * means.std(ddof=1) / count**0.5)


@dataclass(frozen=True)
class PlaceScore:
    """Of the patients for whom the finding is stated and true, with a known place. One in two counts as wrong."""

    patients: int
    right: int

    @property
    def is_reliable(self) -> bool:
        return self.patients >= MIN_PATIENTS_FOR_A_PLACE and self.right >= MIN_RIGHT * self.patients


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
