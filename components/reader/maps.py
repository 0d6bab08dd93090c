"""Whether a finding's heat map finds the radiologists' boxes better than its mean box, which sees no image."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from glve_cedt.components.data.labels import NIH_LABELS
from glve_cedt.components.data.records import Study

MIN_PATIENTS = 10

Bounds = tuple[float, float, float, float]  # left, top, right, bottom, in fractions of the image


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
    """Of the findings that enough patients have a box of."""
    return {
        finding: tuple(boxes.mean(axis=0).tolist())
        for finding, (rows, boxes) in _boxes(studies).items()
        if len({studies[row].person for row in rows}) >= MIN_PATIENTS
    }


def score_maps(
    studies: Sequence[Study], findings: Sequence[str], peaks: np.ndarray, usual: Mapping[str, Bounds]
) -> dict[str, MapScore]:
    """`peaks` is [studies, findings, 2], from members that never saw these patients."""
    scores = {}
    for finding, (rows, boxes) in _boxes(studies).items():
        if finding in usual and finding in findings:
            mean, peak = np.array([usual[finding]]), peaks[rows, findings.index(finding)]
            centre = (mean[:, :2] + mean[:, 2:]) / 2
            ours, blind = _iou((mean + np.tile(peak - centre, 2)).clip(0, 1), boxes), _iou(mean, boxes)
            wins = _is_above_zero(ours - blind, [studies[row].person for row in rows])
            hits = _hits(peak, boxes), _hits(centre, boxes)
            scores[finding] = MapScore(len(rows), *hits, float(ours.mean()), float(blind.mean()), wins)
    return scores


def _boxes(studies: Sequence[Study]) -> dict[str, tuple[list[int], np.ndarray]]:
    """By finding, each box's study and its bounds."""
    found = defaultdict(list)
    for row, study in enumerate(studies):
        for box in study.boxes:
            found[NIH_LABELS.get(box.label, box.label)].append((row, (box.left, box.top, box.right, box.bottom)))
    return {name: ([row for row, _ in own], np.array([box for _, box in own])) for name, own in sorted(found.items())}


def _hits(points: np.ndarray, boxes: np.ndarray) -> float:
    return float(((boxes[:, :2] <= points) & (points <= boxes[:, 2:])).all(axis=1).mean())


def _iou(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    shared = (np.minimum(ours[:, 2:], theirs[:, 2:]) - np.maximum(ours[:, :2], theirs[:, :2])).clip(0).prod(axis=1)
    return shared / (sum((one[:, 2:] - one[:, :2]).prod(axis=1) for one in (ours, theirs)) - shared)


def _is_above_zero(gains: np.ndarray, patients: Sequence[tuple[str, str]]) -> bool:
    groups = np.unique(patients, axis=0, return_inverse=True)[1]
    means = np.bincount(groups, gains) / np.bincount(groups)
    count = len(means)
    return count >= MIN_PATIENTS and bool(means.mean() > stdtrit(count - 1, 0.95) * means.std(ddof=1) / count**0.5)
