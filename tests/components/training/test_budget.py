from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glve_cedt.components.data.records import Study
from glve_cedt.components.data.splits import stable_sample
from glve_cedt.components.reader.fine_tuning import epoch_mix
from glve_cedt.components.training.step import Epoch


@given(st.integers(1, 60), st.integers(1, 70), st.integers(1, 12), st.integers(0, 5))
def test_no_example_is_drawn_again_until_all_have_been(size, count, epochs, seed):
    draws = Counter(dict.fromkeys(range(size), 0))
    for number in range(1, epochs + 1):
        drawn = Epoch(number, seed, np.random.default_rng()).drawn(range(size), count)
        draws.update(drawn)
        assert len(drawn) == min(size, count) and max(draws.values()) - min(draws.values()) <= 1


def test_seeds_draw_other_examples():
    first, second = (Epoch(1, seed, np.random.default_rng()).drawn(range(1000), 10) for seed in (0, 1))
    assert first != second and max(first) > 100


@pytest.mark.parametrize(
    ("given", "taken"),
    [
        ((100, 5000, 1, None), (100, 100)),
        ((100, 30, 4, 500), (100, 30)),
        ((900, 5000, 2, 300), (100, 200)),
        ((0, 5000, 1, 300), (0, 300)),
    ],
)
def test_a_bounded_epoch_keeps_the_share_of_images_with_reports(given, taken):
    assert epoch_mix(*given) == taken


def test_new_studies_move_few_of_a_sample():
    studies = [Study(str(number), str(number), "val") for number in range(1100)]
    before, after = stable_sample(studies[:1000], 100), stable_sample(studies, 100)
    assert len(before) == 100 and len(set(before) & set(after)) > 80
    assert set(stable_sample(studies[::-1], 100)) == set(after)
