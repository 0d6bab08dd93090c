import numpy as np
import pytest
from scipy import stats

from glve_cedt.components.evaluation.bootstrap import over_seeds, resampled_totals

STUDIES, SIMULATIONS = 60, 4000


def test_without_variance_between_studies_the_interval_is_welchs():
    a, b = np.array([0.41, 0.47, 0.45]), np.array([0.40, 0.42, 0.41])
    interval = over_seeds(np.tile(a, (50, 1)).T, np.tile(b, (50, 1)).T).interval
    expected = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert (interval.low, interval.high) == pytest.approx(tuple(expected))


def share_with_a_winner(seeds, luck, gain=0.0):
    """A study's score is its difficulty, plus its seed's `luck`, plus noise."""
    random = np.random.default_rng(0)
    counts = resampled_totals(np.eye(STUDIES), np.arange(STUDIES), 200)
    winners = 0
    for _ in range(SIMULATIONS):
        scores = random.normal(size=STUDIES) + random.normal(size=(2, seeds, STUDIES))
        a, b = (scores + luck * random.normal(size=(2, seeds, 1))) @ counts.T / STUDIES
        winners += over_seeds(a + gain, b).side != 0
    return winners / SIMULATIONS


@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize("luck", [0, 0.4, 1])
def test_runs_that_differ_only_in_their_seeds_seldom_get_a_winner(seeds, luck):
    assert share_with_a_winner(seeds, luck) <= 0.05


def test_a_real_gain_wins():
    assert share_with_a_winner(3, luck=0.1, gain=0.7) > 0.8
