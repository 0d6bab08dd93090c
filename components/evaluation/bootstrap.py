"""Percentile intervals from resampling patients. An array of `draws` holds the observed score, then the resamples'."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

SEED = 0
DIGITS = 12  # to which differences are rounded, so that floating-point error never makes a system beat its equal


@dataclass(frozen=True)
class Interval:
    """Two-sided, 95 %."""

    low: float
    high: float

    @classmethod
    def of(cls, draws: np.ndarray) -> "Interval":
        low, high = np.percentile(draws[1:], [2.5, 97.5]).tolist()
        return cls(low, high)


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
