import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glve_cedt.components.text.tokeniser import Vocabulary, tokenise, without_dates_and_long_numbers

FORMS = ("%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y", "%Y%m%d", "%d %B %Y", "%b %d, %Y", "%d-%b-%y")


@given(st.dates().filter(lambda date: date.year > 999), st.sampled_from(FORMS), st.integers(1000, 10**12))
def test_no_date_or_long_number_enters_a_vocabulary(date, form, number):
    report = f"As on {date.strftime(form)}, in record A{number}."
    assert set(Vocabulary.of([[report]], min_count=1).words) == {"as", "on", "in", "record", "xxxx", ",", "."}


@given(st.text("0123456789 ./-a(),", max_size=40))
def test_no_token_has_four_digits_in_a_row(text):
    assert not [token for token in tokenise(text) if re.search(r"\d{4}", token)]


def test_a_phone_number_goes_whole():
    assert without_dates_and_long_numbers("Call (555) 010-4477 or 555.010.447.") == "Call XXXX or XXXX."


@pytest.mark.parametrize("text", ["A 1.5 x 2.25 cm nodule at T10-T11.", "Ribs 4-6 may be 50% displaced.", "1. Clear."])
def test_sizes_and_levels_stay(text):
    assert without_dates_and_long_numbers(text) == text
