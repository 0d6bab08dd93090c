"""Scores of any subset of the studies, all on the same resamples of patients, so that any two can be compared."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from glve_cedt.components.evaluation.bootstrap import Interval, resampled_counts
from glve_cedt.components.evaluation.findings.reader_scores import calibration_bins
from glve_cedt.components.reader.auroc import Z_95

MIN_RESAMPLED = 5  # patients. Resampling fewer would give a narrow interval that means nothing.


@dataclass(frozen=True)
class Estimate:
    draws: np.ndarray  # the observed score, then each resample's, which is NaN where it has none
    size: float  # the studies whose number its variance falls with
    patients: int  # of the rarer kind that it needs, positive or negative
    is_share: bool = False

    @property
    def value(self) -> float:
        return float(self.draws[0])

    @property
    def variance(self) -> float:
        return float(np.nanvar(self.draws))

    @property
    def interval(self) -> Interval:
        """A share's is at least as wide as Wilson's: resampling alone would call 0 of 10 a certain 0."""
        bounds = [self.value, *np.nanpercentile(self.draws, [2.5, 97.5])]
        if self.is_share:
            spread = Z_95 * math.sqrt(self.size * self.value * (1 - self.value) + Z_95**2 / 4)
            bounds += [
                (self.size * self.value + Z_95**2 / 2 + one) / (self.size + Z_95**2) for one in (-spread, spread)
            ]
        elif self.patients < MIN_RESAMPLED:
            bounds += [0, 1]
        return Interval(*np.clip([min(bounds), max(bounds)], 0, 1).tolist())

    @classmethod
    def mean(cls, estimates: Sequence["Estimate"]) -> "Estimate":
        """A resample without one of the scores takes its observed value."""
        draws = np.mean([np.nan_to_num(one.draws, nan=one.value) for one in estimates], axis=0)
        size = len(estimates) ** 2 / sum(1 / one.size for one in estimates)
        return cls(draws, size, max(one.patients for one in estimates))


class Estimator:
    """Each method takes an array with a value for each study, and gives None where the score doesn't exist."""

    def __init__(self, patients: np.ndarray, resamples: int) -> None:
        self.patients = patients
        self.counts = np.stack(list(resampled_counts(patients.max() + 1, resamples)), axis=1, dtype=np.float32)

    def share(self, part: np.ndarray, whole: np.ndarray) -> Estimate | None:
        """Both are counts, or masks."""
        if not whole.any():
            return None
        [ours], [every] = (self._totals(whole > 0, np.zeros(len(one), int), one) for one in (part * (whole > 0), whole))
        return Estimate(_ratio(ours, every), float(whole.sum()), self._patients(whole > 0), is_share=True)

    def ranking(
        self, scores: np.ndarray, positive: np.ndarray, negative: np.ndarray
    ) -> tuple[Estimate, Estimate] | None:
        """The AUROC, and the average precision."""
        positive, negative = (one & ~np.isnan(scores) for one in (positive, negative))
        if not (positive.any() and negative.any()):
            return None
        # The odd bins are the positives' scores, and the even ones what lies between those.
        levels = np.unique(scores[positive])
        bins = levels.searchsorted(scores, "left") + levels.searchsorted(scores, "right")
        hits, misses = (self._totals(one, bins, bin_count=2 * len(levels) + 1) for one in (positive, negative))
        area = (hits * (misses.cumsum(axis=0) - misses / 2)).sum(axis=0)
        found, alarms = (one[::-1].cumsum(axis=0)[::-1] for one in (hits, misses))
        precision = (hits * found / np.maximum(found + alarms, 1)).sum(axis=0)
        size, patients = 1 / (1 / positive.sum() + 1 / negative.sum()), min(map(self._patients, (positive, negative)))
        return (
            Estimate(_ratio(area, found[0] * alarms[0]), float(size), patients),
            Estimate(_ratio(precision, found[0]), float(size), patients),
        )

    def calibration_error(self, probabilities: np.ndarray, truth: np.ndarray, rows: np.ndarray) -> Estimate | None:
        if not (rows := rows & ~np.isnan(probabilities + truth)).any():
            return None
        bins = calibration_bins(np.nan_to_num(probabilities))
        gaps, studies = self._totals(rows, bins, probabilities - truth), self._totals(rows, bins)
        return Estimate(_ratio(np.abs(gaps).sum(axis=0), studies.sum(axis=0)), float(rows.sum()), self._patients(rows))

    def _totals(
        self, rows: np.ndarray, bins: np.ndarray, values: np.ndarray | None = None, bin_count: int = 0
    ) -> np.ndarray:
        """[bins, 1 + resamples]: the sums of the `rows`' values, or their number."""
        summed = (rows if values is None else values)[rows].astype(np.float32)
        shape = (bin_count or bins.max() + 1, len(self.counts))
        return (csr_array((summed, (bins[rows], self.patients[rows])), shape) @ self.counts).astype(float)

    def _patients(self, rows: np.ndarray) -> int:
        return len(np.unique(self.patients[rows]))


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.where(below > 0, below, np.nan)
