"""Scores of any subset of the studies, all on the same resamples of patients, so that any two can be compared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array

from glve_cedt.components.evaluation.bootstrap import Interval, resampled_counts

CALIBRATION_BINS = 10
MIN_RESAMPLED = 5  # patients. Resampling fewer would give a narrow interval that means nothing.
MIN_PATIENTS = 10  # that an estimate must rest on before it is compared with another


@dataclass(frozen=True)
class Estimate:
    draws: np.ndarray  # the observed score, then each resample's, which is NaN where it has none
    size: float  # the effective number of studies: the variance is inversely proportional to it
    patients: int  # that it rests on. For an AUROC, the fewer of the positive and the negative ones.
    is_share: bool = False

    @property
    def value(self) -> float:
        return float(self.draws[0])

    @property
    def filled(self) -> np.ndarray:
        """The draws. A resample in which the score doesn't exist takes the observed one."""
        return np.nan_to_num(self.draws, nan=self.value)

    @property
    def variance(self) -> float:
        return float(np.nanvar(self.draws))

    @property
    def interval(self) -> Interval:
        """For a share it is at least as wide as Wilson's interval: resampling alone would call 0 of 10 a certain 0."""
        bounds = [self.value, *np.nanpercentile(self.draws, [2.5, 97.5])]
        if self.is_share:
            bounds += _wilson_interval(round(self.value * self.size), round(self.size))
        elif self.patients < MIN_RESAMPLED:
            bounds += [0, 1]
        return Interval(*np.clip([min(bounds), max(bounds)], 0, 1).tolist())

    @classmethod
    def mean(cls, estimates: Sequence["Estimate"]) -> "Estimate":
        draws = np.mean([estimate.filled for estimate in estimates], axis=0)
        size = len(estimates) ** 2 / sum(1 / estimate.size for estimate in estimates)
        return cls(draws, size, max(estimate.patients for estimate in estimates))


class Estimator:
    """Each method takes an array with a value for each study, and gives None where the score doesn't exist."""

    def __init__(self, patients: np.ndarray, resamples: int) -> None:
        self.patients = patients
        self.counts = np.stack(list(resampled_counts(patients.max() + 1, resamples)), axis=1, dtype=np.float32)

    def share(self, part: np.ndarray, whole: np.ndarray) -> Estimate | None:
        """Both are counts, or masks."""
        rows = whole > 0
        if not rows.any():
            return None
        by_patient = np.array([np.bincount(self.patients, part * rows), np.bincount(self.patients, whole)], np.float32)
        draws = _ratio(*(by_patient @ self.counts).astype(float))
        return Estimate(draws, float(whole.sum()), self._patients(rows), is_share=True)

    def ranking(
        self, scores: np.ndarray, positive: np.ndarray, negative: np.ndarray
    ) -> tuple[Estimate, Estimate] | None:
        """The AUROC, and the average precision."""
        positive, negative = positive & ~np.isnan(scores), negative & ~np.isnan(scores)
        if not (positive.any() and negative.any()):
            return None
        # The odd bins are the positives' scores, and the even ones what lies between those.
        levels = np.unique(scores[positive])
        bins = levels.searchsorted(scores, "left") + levels.searchsorted(scores, "right")
        positives = self._totals(positive, bins, bin_count=2 * len(levels) + 1)
        negatives = self._totals(negative, bins, bin_count=2 * len(levels) + 1)
        area = (positives * (negatives.cumsum(axis=0) - negatives / 2)).sum(axis=0)
        true_positives = positives[::-1].cumsum(axis=0)[::-1]  # with a threshold just below each bin
        false_positives = negatives[::-1].cumsum(axis=0)[::-1]
        precision = (positives * true_positives / np.maximum(true_positives + false_positives, 1)).sum(axis=0)
        size = float(1 / (1 / positive.sum() + 1 / negative.sum()))
        patients = min(self._patients(positive), self._patients(negative))
        return (
            Estimate(_ratio(area, true_positives[0] * false_positives[0]), size, patients),
            Estimate(_ratio(precision, true_positives[0]), size, patients),
        )

    def calibration_error(self, probabilities: np.ndarray, truth: np.ndarray, rows: np.ndarray) -> Estimate | None:
        """The gap between probability and frequency in bins of equal width, each weighed by its studies."""
        rows = rows & ~np.isnan(probabilities + truth)
        if not rows.any():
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
        return int(np.count_nonzero(np.bincount(self.patients[rows])))


def calibration_bins(probabilities: np.ndarray) -> np.ndarray:
    return np.minimum((probabilities * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)


@lru_cache(maxsize=4096)  # an audit's subgroups repeat small counts many times
def _wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    from scipy.stats import binomtest  # slow to import, and `glve predict` never needs it

    return binomtest(successes, trials).proportion_ci(method="wilson")


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.where(below > 0, below, np.nan)


def values_and_intervals(estimates: Mapping[str, Estimate]) -> tuple[dict[str, float], dict[str, Interval]]:
    values = {name: estimate.value for name, estimate in estimates.items()}
    return values, {name: estimate.interval for name, estimate in estimates.items()}
