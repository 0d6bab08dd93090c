"""The difference between two recipes, with an interval over both the studies and the trainings."""

from collections.abc import Mapping, Sequence

import numpy as np

from glve_cedt.components.evaluation.bootstrap import DIGITS, Difference, Interval

QUANTILES = (0.975, 0.95)  # of the interval, and of the one-sided bound

Draws = Mapping[str, np.ndarray]  # one training's, by score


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
