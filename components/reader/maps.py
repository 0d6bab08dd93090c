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
