"""A reader's scores against each data set's labels: for its members together, and for each of them alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

import numpy as np

from glve_cedt.components.data.labels import ABSENT, PRESENT
from glve_cedt.components.data.records import Study
from glve_cedt.components.data.truth import truth_of
from glve_cedt.components.evaluation.metrics.clinical import MACRO_MIN_SUPPORT
from glve_cedt.components.reader.assessment import INDETERMINATE, NOT_ASSESSED, Assessments
from glve_cedt.components.reader.auroc import auroc
from glve_cedt.components.reader.description import ReaderDescription
from glve_cedt.components.reader.maps import MapScore, score_maps
from glve_cedt.components.reader.targets import rows_by_dataset
from glve_cedt.components.text.labeller.labels import FINDINGS

CALIBRATION_BINS = 10
MIN_POSITIVES = 5  # for a finding to count in the mean AUROC


@dataclass(frozen=True)
class MemberSpread:
    """A score of the members together, and the mean and deviation of each one's alone."""

    together: float
    mean: float
    std: float | None


@dataclass(frozen=True)
class FindingScores:
    """The last four are over the studies for which the finding is assessed, and None without any."""

    positives: int
    auroc: MemberSpread | None
    calibration_error: float | None
    miss_rate: float | None  # the share of the positives that are called absent
    decided_share: float | None
    f1: float | None  # of `present`


@dataclass(frozen=True)
class DatasetScores:
    n: int
    mean_auroc: MemberSpread | None  # over the set's own labels or, if it has only reports, over all findings
    macro_f1: MemberSpread | None  # over the findings that clinical macro F1 takes
    assessed_positives: int  # over all findings
    miss_rate: float | None  # the share of those that are called absent
    findings: dict[str, FindingScores]
    maps: dict[str, MapScore]

    def breaks_bound(self, max_miss: float) -> bool:
        """Whether it misses more than that by two standard errors."""
        error = math.sqrt(max_miss * (1 - max_miss) / max(self.assessed_positives, 1))
        return (self.miss_rate or 0) > max_miss + 2 * error

    def metrics(self) -> dict[str, float]:
        spreads = {"auroc_mean": self.mean_auroc, "macro_f1": self.macro_f1}
        named: dict[str, float | None] = {"miss_rate": self.miss_rate}
        for name, spread in spreads.items():
            named |= (
                {name: spread.together, f"{name}_members": spread.mean, f"{name}_members_std": spread.std}
                if spread
                else {}
            )
        for finding, scores in self.findings.items():
            named[f"auroc_{finding}"] = scores.auroc.together if scores.auroc else None
            named |= {
                f"{name}_{finding}": getattr(scores, name)
                for name in ("calibration_error", "miss_rate", "decided_share")
            }
        return {name: value for name, value in named.items() if value is not None}


def score_reader(
    studies: Sequence[Study], reader: ReaderDescription, logits: np.ndarray, present: np.ndarray, peaks: np.ndarray
) -> dict[str, DatasetScores]:
    """By data set. The arrays are those of the studies' `Outputs`."""
    truth, scores = truth_of(studies, reader.findings), {}
    for dataset, rows in rows_by_dataset(studies).items():
        own = [studies[row] for row in rows]
        each = (logits[rows].mean(axis=2), *np.moveaxis(logits[rows], 2, 0))
        assessed = [reader.calibration.assess(one, present[rows]) for one in each]
        maps = score_maps(own, reader.findings, peaks[rows], reader.mean_boxes)
        scores[dataset] = _dataset_scores(own, truth[rows], assessed, maps)
    return scores


def calibration_error(truth: np.ndarray, probabilities: np.ndarray) -> float:
    """The gap between probability and frequency in ten bins of equal width, each weighed by its studies."""
    return float(np.abs(np.bincount(calibration_bins(probabilities), probabilities - truth)).sum() / len(truth))


def calibration_bins(probabilities: np.ndarray) -> np.ndarray:
    return np.minimum((probabilities * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)


def _dataset_scores(
    studies: Sequence[Study], truth: np.ndarray, assessed: Sequence[Assessments], maps: dict[str, MapScore]
) -> DatasetScores:
    """`assessed` is by the members together, and then by each."""
    findings, areas, f1s = {}, [], []
    given = {name for labelled in {study.labels for study in studies} for name, _ in labelled}
    for column, name in enumerate(assessed[0].findings):
        if not (known := ~np.isnan(truth[:, column])).any():
            continue
        actual = truth[known, column]
        area = [auroc(actual, one.probabilities[known, column]) for one in assessed]
        f1 = [_f1(actual, one.states[known, column] == PRESENT) for one in assessed]
        if None not in area and actual.sum() >= MIN_POSITIVES and (name in given or not given):
            areas.append(area)
        if name in FINDINGS and actual.sum() >= MACRO_MIN_SUPPORT:
            f1s.append(f1)
        together = assessed[0].probabilities[known, column], assessed[0].states[known, column]
        findings[name] = _finding_scores(actual, *together, _spread([area] * (None not in area)))
    positives = assessed[0].states[(truth == 1) & (assessed[0].states != NOT_ASSESSED)]
    missed = float((positives == ABSENT).mean()) if len(positives) else None
    return DatasetScores(len(studies), _spread(areas), _spread(f1s), len(positives), missed, findings, maps)


def _finding_scores(
    truth: np.ndarray, probabilities: np.ndarray, states: np.ndarray, area: MemberSpread | None
) -> FindingScores:
    positives, assessed = int(truth.sum()), states != NOT_ASSESSED
    if not assessed.any():
        return FindingScores(positives, area, None, None, None, None)
    truth, probabilities, states = truth[assessed], probabilities[assessed], states[assessed]
    return FindingScores(
        positives,
        area,
        calibration_error(truth, probabilities),
        miss_rate=float((states[truth == 1] == ABSENT).mean()) if truth.any() else None,
        decided_share=float((states != INDETERMINATE).mean()),
        f1=_f1(truth, states == PRESENT) if truth.any() else None,
    )


def _f1(truth: np.ndarray, stated: np.ndarray) -> float:
    return float(2 * truth[stated].sum() / max(truth.sum() + stated.sum(), 1))


def _spread(rows: Sequence[Sequence[float | None]]) -> MemberSpread | None:
    """Of the mean over findings. Each finding's row has the score of the members together, and then each one's."""
    if not rows:
        return None
    together, *alone = np.array(rows, float).mean(axis=0).tolist()
    return MemberSpread(together, fmean(alone), stdev(alone) if len(alone) > 1 else None)
