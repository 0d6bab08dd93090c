"""The bound on misses, held by simulation."""

import numpy as np
import pytest

from glve_cedt.components.reader.calibration import miss_threshold

TRIALS = 1500


def mean_miss(scores_of, patients, max_miss):
    """Scores are uniform between 0 and 1, so a threshold is the share of all positives that it would miss."""
    random = np.random.default_rng(0)
    misses = [miss_threshold(scores_of(random), patients, max_miss) or 0 for _ in range(TRIALS)]
    return np.mean(misses), 3 * np.std(misses) / TRIALS**0.5


@pytest.mark.parametrize("max_miss", [0.05, 0.1, 0.2])
@pytest.mark.parametrize("positives", [10, 14, 25, 58, 100, 300, 1000])
def test_it_misses_at_most_its_share_and_not_much_less(positives, max_miss):
    miss, error = mean_miss(lambda random: random.random(positives), range(positives), max_miss)
    assert max_miss - 1 / (positives + 1) - error <= miss <= max_miss + error


def test_the_plain_quantile_would_break_the_bound_at_ten_positives():
    assert np.quantile(np.random.default_rng(0).random((TRIALS, 10)), 0.1, axis=1).mean() > 0.15


def test_a_patients_many_studies_count_as_one():
    patients = np.repeat(range(12), [30, *[5] * 11])
    miss, error = mean_miss(lambda random: random.random(12)[patients], patients.tolist(), 0.1)
    assert 0 < miss <= 0.1 + error


def test_tied_scores_are_not_missed():
    assert miss_threshold(np.ones(50), range(50), 0.1) == 1


@pytest.mark.parametrize("positives", [0, 8])
def test_too_few_positives_give_no_threshold(positives):
    assert miss_threshold(np.arange(positives), range(positives), 0.1) is None
