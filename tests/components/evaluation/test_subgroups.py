import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.subgroups import ATTRIBUTES, groups_of, usual_attributes
from glve_cedt.infra.errors import InputError


def sizes(cells):
    return [(value, mask.sum()) for value, mask in groups_of("ward", cells).items()]


def test_spellings_are_one_group_and_an_empty_cell_is_unknown():
    assert sizes(["ICU", "icu", "ICU ", "", "Day  unit", "Unknown"]) == [("Day unit", 1), ("ICU", 3), ("unknown", 2)]
    assert sizes(["10", "2", "2.0", "2,0"]) == [("2", 3), ("10", 1)]


def test_many_numbers_are_cut_into_quarters_and_many_words_are_refused():
    assert sizes(list(map(str, range(100)))) == [("0 to 24", 25), ("25 to 49", 25), ("50 to 74", 25), ("75 to 99", 25)]
    with pytest.raises(InputError, match="--by ward: it has 100 different values"):
        sizes([f"name {number}" for number in range(100)])


def test_age_bands():
    bands = [ATTRIBUTES["age"](Study("", "", "", age=age)) for age in (0, 17.9, 18, 79.5, 80, 120, None)]
    assert bands == ["0-17", "0-17", "18-39", "60-79", "80+", "80+", ""]


@given(st.lists(st.text("ab1.,- ", max_size=3) | st.floats().map(str), min_size=1, max_size=40))
def test_every_study_is_in_one_group(cells):
    assert (np.sum(list(groups_of("ward", cells).values()), axis=0) == 1).all()


def test_an_accent_is_the_same_whether_it_is_one_character_or_two():
    assert list(groups_of("site", ["Z\u00fcrich", "Zu\u0308rich"])) == ["Z\u00fcrich"]


def test_an_attribute_is_shown_unasked_only_if_it_has_two_known_values():
    def shown(*sites):
        return usual_attributes([Study("", "", "", site=site) for site in sites])

    assert shown("Z\u00fcrich Nord", "zu\u0308rich  nord ", "", "Unknown") == []
    assert shown("Z\u00fcrich Nord", "Bern") == ["site"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,795", "1795", "800"], [("800", 1), ("1795", 2)]),
        (["1,795", "0,8", "2"], [("0,8", 1), ("1,795", 1), ("2", 1)]),
        (["1.10", "1.1", "1.10", "1.2"], [("1.1", 1), ("1.10", 2), ("1.2", 1)]),
        (["007", "7", "8"], [("7", 2), ("8", 1)]),
    ],
)
def test_numbers_are_read_as_their_column_writes_them(cells, expected):
    assert sizes(cells) == expected
