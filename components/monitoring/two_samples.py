"""Two-sample tests that are quick enough for ten thousand windows. Each gives a p-value of 1 below a least effect."""

import numpy as np
from scipy.special import fdtrc, stdtr
from scipy.stats import hypergeom

LEAST_SHIFT = 0.4  # standard deviations
LEAST_SHARE = 0.05
MIN_SAMPLE = 15
STUDIES_PER_COLUMN = 6


def shift_test(before: np.ndarray, after: np.ndarray, covariates: np.ndarray | None = None) -> float:
    """Hotelling's test of two samples' means, [studies, width]. It allows for both samples' `covariates`.

    It takes as many of the first columns as `before` can support. The covariance is that of `before` alone: a few
    studies of another kind in `after` would widen a pooled one just where they lie, and so hide themselves.
    """
    values = np.vstack([before, after])[:, : len(before) // STUDIES_PER_COLUMN]
    design = np.column_stack([np.ones(len(values)), np.arange(len(values)) >= len(before)])
    if covariates is not None:
        design = np.hstack([design, covariates])
    width, freedom = values.shape[1], len(before) - design.shape[1] + 1
    if min(len(before), len(after)) < MIN_SAMPLE or freedom <= width or not width:
        return 1.0
    inverse = np.linalg.pinv(design.T @ design, hermitian=True)
    effects = inverse @ design.T @ values
    residuals = (values - design @ effects)[: len(before)]
    covariance = residuals.T @ residuals / freedom + 1e-9 * np.eye(width)
    squared_shift = float(effects[1] @ np.linalg.solve(covariance, effects[1]))
    if squared_shift < LEAST_SHIFT**2:
        return 1.0
    rest = freedom - width + 1
    return float(fdtrc(width, rest, squared_shift / inverse[1, 1] * rest / (freedom * width)))


def mean_tests(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Student's test of each column, [studies, columns], without its NaNs."""
    counts = np.array([(~np.isnan(sample)).sum(axis=0) for sample in (before, after)]).clip(2)
    means = np.array([np.nansum(sample, axis=0) for sample in (before, after)]) / counts
    squares = sum(np.nansum((sample - mean) ** 2, axis=0) for sample, mean in zip((before, after), means, strict=True))
    freedom = counts.sum(axis=0) - 2
    shifts = np.abs(means[1] - means[0]) / np.sqrt(squares / freedom + 1e-9)
    p_values = 2 * stdtr(freedom, -shifts / np.sqrt((1 / counts).sum(axis=0)))
    return np.where((shifts >= LEAST_SHIFT) & (counts.min(axis=0) >= MIN_SAMPLE), p_values, 1.0)


def share_test(before: np.ndarray, after: np.ndarray) -> float:
    """Fisher's test of two samples of zeros and ones, without their NaNs."""
    before, after = before[~np.isnan(before)], after[~np.isnan(after)]
    if min(len(before), len(after)) < MIN_SAMPLE:
        return 1.0
    gap, both = after.mean() - before.mean(), np.concatenate([before, after])
    error = both.std() * np.sqrt(1 / len(before) + 1 / len(after))
    if abs(gap) < max(LEAST_SHARE, 2 * error):  # under two standard errors, the exact test is not worth its time
        return 1.0
    draw = len(both), int(both.sum()), len(after)
    return 2 * float(hypergeom.sf(after.sum() - 1, *draw) if gap > 0 else hypergeom.cdf(after.sum(), *draw))
