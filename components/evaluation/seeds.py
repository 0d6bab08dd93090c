"""The difference between two recipes, with an interval over both the studies and the trainings."""

from collections.abc import Mapping, Sequence

import numpy as np

from glve_cedt.components.evaluation.bootstrap import DIGITS, Difference, Interval

Draws = Mapping[str, np.ndarray]  # one training's, by score


def over_seeds(a: np.ndarray, b: np.ndarray) -> Difference:
    """From [seed, 1 + resamples] scores. The variance of a paired bootstrap is added to that between the seeds.

    The interval is Welch's. Without any second seed, it is the bootstrap's own.
    """
    paired = Difference.of(a.mean(axis=0), b.mean(axis=0))
    by_seeds = [(side[:, 0].var(ddof=1) / len(side), len(side) - 1) for side in (a, b) if len(side) > 1]
    if not (by_seeds and paired.interval):
        return paired
    from scipy.special import stdtrit

    variance = round((a.mean(axis=0) - b.mean(axis=0)).var() + sum(part for part, _ in by_seeds), 2 * DIGITS)
    denominator = sum(part**2 / freedom for part, freedom in by_seeds)  # of the Welch-Satterthwaite equation
    degrees_of_freedom = variance**2 / denominator if variance and denominator else np.inf
    two_sided, one_sided = (stdtrit(degrees_of_freedom, [0.975, 0.95]) * variance**0.5).tolist()
    gap = paired.difference
    return Difference(paired.a, paired.b, gap, Interval(gap - two_sided, gap + two_sided), gap - one_sided)


def differences(a: Sequence[Draws], b: Sequence[Draws]) -> dict[str, Difference]:
    """Of each score that all the trainings have."""
    shared = [name for name in a[0] if all(name in draws for draws in (*a, *b))]
    return {name: over_seeds(*(np.array([draws[name] for draws in side]) for side in (a, b))) for name in shared}
