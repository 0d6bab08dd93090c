"""The bands are those of SciPy's tests."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import fisher_exact, ttest_ind

from glve_cedt.components.monitoring.two_samples import mean_bands, share_band, share_test, shift

LEVEL = 1e-3


@given(st.integers(0, 200), st.integers(0, 60))
def test_a_share_is_outside_its_band_just_where_fishers_test_fails(ones_before, ones_after):
    before, after = (np.arange(200) < ones_before) * 1.0, (np.arange(60) < ones_after) * 1.0
    counts, gap = [[ones_after, 60 - ones_after], [ones_before, 200 - ones_before]], after.mean() - before.mean()
    p_value = 2 * fisher_exact(counts, "greater" if gap > 0 else "less").pvalue if abs(gap) >= 0.05 else 1
    assert share_test(before, after) == pytest.approx(p_value)
    assert share_band(before, after, LEVEL).is_outside == (p_value < LEVEL)


def test_the_edge_of_a_means_band_has_students_p_value():
    random = np.random.default_rng(0)
    before, after = random.normal(size=(80, 1)), random.normal(size=(30, 1))
    [(_, value, _, high)] = mean_bands(before, after, LEVEL)
    assert ttest_ind(before, after - value + high).pvalue == pytest.approx(LEVEL)
    assert np.isnan(mean_bands(before, after[:14], LEVEL)).all()


def test_the_edge_of_a_shifts_band_has_hotellings_p_value():
    random = np.random.default_rng(1)
    moved = shift(random.normal(size=(120, 5)), random.normal(size=(40, 5)))
    assert moved._replace(size=moved.tested(LEVEL).high).p_value == pytest.approx(LEVEL)
