import pytest
from hypothesis import given
from hypothesis import strategies as st

from glve_cedt.components.text.tokeniser import Vocabulary, detokenise, tokenise
from glve_cedt.models import END, START, UNKNOWN


@pytest.mark.parametrize(
    ("written", "read_back"),
    [
        ("A 1.5 cm nodule, right-sided. NO EFFUSION", "A 1.5 cm nodule, right-sided. No effusion."),
        ("1. Clear lungs. 2. Old XXXX fracture..", "Clear lungs. Old XXXX fracture."),
        ("Heart normal.Lungs clear, . 50% height loss", "Heart normal. Lungs clear. 50% height loss."),
    ],
)
def test_users_get_sentences_with_capitals_and_decimals(written, read_back):
    assert detokenise(tokenise(written)) == read_back


@given(st.text(alphabet="abcxX .,-/'\n", max_size=80))
def test_reading_back_loses_no_word(text):
    assert tokenise(detokenise(tokenise(text))) == tokenise(text)


@given(st.text(max_size=200))
def test_any_text_becomes_words_that_end_in_one_full_stop(text):
    tokens = tokenise(text)
    assert all(token and token == token.strip() for token in tokens)
    assert not tokens or (tokens[-1] == "." and tokens[-2] not in (".", ","))


def test_rare_words_are_unknown_and_long_reports_are_cut():
    vocabulary = Vocabulary.of([["Clear lungs.", "Lungs."], ["Clear fields."]], min_count=2)
    assert vocabulary.words == (".", "clear")
    assert vocabulary.encode("Clear lungs. Clear.", max_tokens=3) == [START, 5, UNKNOWN, 4, END]
