"""Intervals from resampling patients, and differences between two systems or two recipes.

An array of `draws` holds the observed score, then the resamples'. All scores of the same studies share their resamples,
also those of a subset, so that any two can be compared.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

SEED = 0
DIGITS = 12  # to which differences are rounded, so that floating-point error never makes a system beat its equal
QUANTILES = (0.975, 0.95)  # of the interval, and of the one-sided bound
CALIBRATION_BINS = 10
MIN_RESAMPLED = 5  # patients. Resampling fewer would give a narrow interval that means nothing.
MIN_PATIENTS = 10  # that an estimate must rest on before it is compared with another

Draws = Mapping[str, np.ndarray]  # one training's, by score


@dataclass(frozen=True)
class Interval:
    """Two-sided, 95 %."""

    low: float
    high: float

    @classmethod
    def of(cls, draws: np.ndarray) -> "Interval":
        low, high = np.percentile(draws[1:], [2.5, 97.5]).tolist()
        return cls(low, high)

    @classmethod
    def of_share(cls, draws: np.ndarray, size: float) -> "Interval":
        """It is at least as wide as Wilson's interval: resampling alone would call 0 of 10 a certain 0."""
        return cls.covering(draws, _wilson_interval(round(draws[0] * size), round(size)))

    @classmethod
    def covering(cls, draws: np.ndarray, others: Sequence[float] = ()) -> "Interval":
        """For a score from 0 to 1. It covers the observed score and `others` too. A draw may be NaN."""
        bounds = [draws[0], *np.nanpercentile(draws, [2.5, 97.5]), *others]
        return cls(*np.clip([min(bounds), max(bounds)], 0, 1).tolist())


@dataclass(frozen=True)
class Difference:
    """System a against system b on the same studies. The bounds are None where there is nothing to resample."""

    a: float
    b: float
    difference: float  # a − b
    interval: Interval | None
    lower_bound: float | None  # one-sided, 95 %

    @classmethod
    def of(cls, a: np.ndarray, b: np.ndarray) -> "Difference":
        gaps = np.round(a - b, DIGITS) + 0.0  # adding 0 turns -0.0 into 0.0
        interval = Interval.of(gaps) if len(gaps) > 1 else None
        lower_bound = float(np.percentile(gaps[1:], 5)) if interval else None
        return cls(float(a[0]), float(b[0]), float(gaps[0]), interval, lower_bound)

    @property
    def side(self) -> int:
        """1 or -1 if the interval lies above or below 0, and otherwise 0."""
        return int(self.interval.low > 0) - int(self.interval.high < 0) if self.interval else 0

    @property
    def ahead(self) -> bool:
        return self.lower_bound is not None and self.lower_bound > 0


def numbered(patients: Sequence[Hashable]) -> np.ndarray:
    """Each study's patient as a number, counted from 0 in the order in which they appear."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(patient, len(numbers)) for patient in patients])


def resampled_counts(patients: int, resamples: int) -> Iterator[np.ndarray]:
    """Each patient's weight: 1 for the observed data, then its count in each resample. The seed is fixed."""
    random = np.random.default_rng(SEED)
    yield np.ones(patients, int)
    for _ in range(resamples if patients > 1 else 0):
        yield np.bincount(random.integers(patients, size=patients), minlength=patients)


def resampled_totals(statistics: np.ndarray, patients: np.ndarray, resamples: int) -> np.ndarray:
    """[study, column] -> [1 + resamples, column]. `patients` is a result of `numbered`."""
    return np.array([counts[patients] @ statistics for counts in resampled_counts(patients.max() + 1, resamples)])


def over_seeds(a: np.ndarray, b: np.ndarray) -> Difference:
    """From [seed, 1 + resamples] scores. Without any second seed, the interval is a paired bootstrap's.

    Otherwise its half width is the root of the summed squares of the bootstrap's and of Welch's over the seeds. Each
    keeps its own quantile: with pooled degrees of freedom, two seeds a side would differ by luck in 5.6 % of cases.
    """
    paired = Difference.of(a.mean(axis=0), b.mean(axis=0))
    by_seeds = [(side[:, 0].var(ddof=1) / len(side), len(side) - 1) for side in (a, b) if len(side) > 1]
    if not (by_seeds and paired.interval):
        return paired
    from scipy.special import ndtri, stdtrit

    of_studies, of_seeds = (a.mean(axis=0) - b.mean(axis=0)).var(), sum(part for part, _ in by_seeds)
    denominator = sum(part**2 / freedom for part, freedom in by_seeds)  # of the Welch-Satterthwaite equation
    degrees_of_freedom = of_seeds**2 / denominator if denominator else np.inf
    squares = ndtri(QUANTILES) ** 2 * of_studies + stdtrit(degrees_of_freedom, QUANTILES) ** 2 * of_seeds
    two_sided, one_sided = np.sqrt(squares).round(DIGITS).tolist()
    gap = paired.difference
    return Difference(paired.a, paired.b, gap, Interval(gap - two_sided, gap + two_sided), gap - one_sided)


def stacked(trainings: Sequence[Draws]) -> dict[str, np.ndarray]:
    """Each score that all the trainings have, as [training, 1 + resamples]."""
    shared = [name for name in trainings[0] if all(name in draws for draws in trainings)]
    return {name: np.array([draws[name] for draws in trainings]) for name in shared}


def differences(a: Sequence[Draws], b: Sequence[Draws]) -> dict[str, Difference]:
    """Of each score that all the trainings have."""
    of_a, of_b = stacked(a), stacked(b)
    return {name: over_seeds(of_a[name], of_b[name]) for name in of_a if name in of_b}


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
        if self.is_share:
            return Interval.of_share(self.draws, self.size)
        return Interval.covering(self.draws, (0, 1) if self.patients < MIN_RESAMPLED else ())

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

    def share(
        self, part: np.ndarray, whole: np.ndarray, formula: Callable[[np.ndarray, np.ndarray], np.ndarray] = np.divide
    ) -> Estimate | None:
        """Both are counts, or masks. `formula` gives the score from their totals."""
        rows = whole > 0
        if not rows.any():
            return None
        by_patient = np.array([np.bincount(self.patients, part * rows), np.bincount(self.patients, whole)], np.float32)
        parts, wholes = (by_patient @ self.counts).astype(float)
        draws = formula(parts, np.where(wholes > 0, wholes, np.nan))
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
        from scipy.sparse import csr_array  # slow to import, and `glve predict` never needs it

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
