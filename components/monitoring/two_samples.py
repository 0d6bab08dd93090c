"""Two-sample tests that are quick enough for ten thousand windows. None fails for less than a least effect.

A test of drift is a band around the baseline's value, so that a page can plot just what was tested.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc, fdtri, stdtrit
from scipy.stats import hypergeom

LEAST_SHIFT = 0.4  # standard deviations
LEAST_SHARE = 0.05
MIN_SAMPLE = 15
STUDIES_PER_COLUMN = 6


class Tested(NamedTuple):
    usual: float  # the baseline's value
    value: float
    low: float
    high: float
    is_share: bool = False

    @property
    def is_outside(self) -> bool:
        return not self.low <= self.value <= self.high


class Shift(NamedTuple):
    """The distance between two samples' means, by Hotelling's test."""

    size: float  # in standard deviations
    scale: float  # from its square to the F statistic
    freedom: tuple[int, int]

    @property
    def p_value(self) -> float:
        return float(fdtrc(*self.freedom, self.size**2 * self.scale)) if self.size >= LEAST_SHIFT else 1.0

    def tested(self, level: float) -> Tested:
        return Tested(0, self.size, 0, max(LEAST_SHIFT, float(fdtri(*self.freedom, 1 - level) / self.scale) ** 0.5))


def shift(before: np.ndarray, after: np.ndarray, covariates: np.ndarray | None = None) -> Shift | None:
    """Of two samples, [studies, width], or None if they are too small. It allows for both samples' `covariates`.

    It takes as many of the first columns as `before` can support. The covariance is that of `before` alone: a few
    studies of another kind in `after` would widen a pooled one just where they lie, and so hide themselves.
    """
    values = np.vstack([before, after])[:, : len(before) // STUDIES_PER_COLUMN]
    design = np.column_stack([np.ones(len(values)), np.arange(len(values)) >= len(before)])
    if covariates is not None:
        design = np.hstack([design, covariates])
    width, freedom = values.shape[1], len(before) - design.shape[1] + 1
    if min(len(before), len(after)) < MIN_SAMPLE or freedom <= width or not width:
        return None
    inverse = np.linalg.pinv(design.T @ design, hermitian=True)
    effects = inverse @ design.T @ values
    residuals = (values - design @ effects)[: len(before)]
    covariance = residuals.T @ residuals / freedom + 1e-9 * np.eye(width)
    size = abs(float(effects[1] @ np.linalg.solve(covariance, effects[1]))) ** 0.5
    rest = freedom - width + 1
    return Shift(size, rest / (freedom * width * inverse[1, 1]), (width, rest))


def mean_bands(before: np.ndarray, after: np.ndarray, level: float) -> np.ndarray:
    """Student's test of each column, [studies, columns], without its NaNs.

    It gives a row for each column with the first four fields of Tested, which are NaN where the samples are too small.
    """
    counts = np.array([(~np.isnan(sample)).sum(axis=0) for sample in (before, after)]).clip(2)
    usual, value = np.array([np.nansum(sample, axis=0) for sample in (before, after)]) / counts
    squares = np.nansum((before - usual) ** 2, axis=0) + np.nansum((after - value) ** 2, axis=0)
    freedom = counts.sum(axis=0) - 2
    by_chance = -stdtrit(freedom, level / 2) * np.sqrt((1 / counts).sum(axis=0))
    reach = np.sqrt(squares / freedom + 1e-9) * np.maximum(LEAST_SHIFT, by_chance)
    return np.where(counts.min(axis=0) >= MIN_SAMPLE, [usual, value, usual - reach, usual + reach], np.nan).T


def share_band(before: np.ndarray, after: np.ndarray, level: float) -> Tested | None:
    """The shares of ones that `share_test` allows `after` to have. None if the samples are too small."""
    before, after = before[~np.isnan(before)], after[~np.isnan(after)]
    if min(len(before), len(after)) < MIN_SAMPLE:
        return None
    allowed = np.flatnonzero(_fisher_for_each_count(int(before.sum()), len(before), len(after)) >= level) / len(after)
    return Tested(before.mean(), after.sum() / len(after), allowed[0], allowed[-1], is_share=True)


def share_test(before: np.ndarray, after: np.ndarray) -> float:
    """The p-value of Fisher's test of two samples of zeros and ones, without their NaNs."""
    before, after = before[~np.isnan(before)], after[~np.isnan(after)]
    if min(len(before), len(after)) < MIN_SAMPLE:
        return 1.0
    return float(_fisher(int(before.sum()), len(before), np.array(int(after.sum())), len(after)))


@lru_cache(maxsize=1024)  # the baseline stays, and windows have nearly one size
def _fisher_for_each_count(ones_before: int, size_before: int, size_after: int) -> np.ndarray:
    return _fisher(ones_before, size_before, np.arange(size_after + 1), size_after)


def _fisher(ones_before: int, size_before: int, ones_after: np.ndarray, size_after: int) -> np.ndarray:
    gap = ones_after / size_after - ones_before / size_before
    size, ones = size_before + size_after, ones_before + ones_after
    # The lower tail of the ones is the upper tail of the zeros, which SciPy computes much faster.
    counted, among = np.where(gap > 0, [ones_after, ones], [size_after - ones_after, size - ones])
    return np.where(np.abs(gap) >= LEAST_SHARE, 2 * hypergeom.sf(counted - 1, size, among, size_after), 1.0)
