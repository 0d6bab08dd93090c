import pytest
from hypothesis import given
from hypothesis import strategies as st

from glve_cedt.components.text.overlap import corpus_bleu
from glve_cedt.components.text.protocols import ScoringProtocol


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("A 1.5 cm nodule, left-sided. No edema", "a 15 cm nodule left-sided . no edema ."),
        ("1. Small effusion.\n2. Clear lungs..", "small effusion . clear lungs ."),
        ("Impression: 1. Fracture of rib 4.", "impression . fracture of rib 4 ."),
        ("the <unk> is normal .", "the <unk> is normal ."),
        ("a ||| b\r\nc and/or d", "a b c andor d ."),
        (" . ? ", ""),
    ],
)
def test_cleaning(text, cleaned):
    assert ScoringProtocol.full().prediction(text) == cleaned


@given(st.text())
def test_cleaned_text_is_one_line_of_single_spaces(text):
    cleaned = ScoringProtocol.full().prediction(text)
    assert cleaned == " ".join(cleaned.split())
    assert "|" not in cleaned


def test_r2gen_masks_rare_words_and_cuts_only_references():
    protocol = ScoringProtocol.r2gen(["Clear lungs."] * 3 + ["Rare lungs."] * 2)
    assert protocol.reference("Rare clear lungs.") == "<unk> clear lungs ."
    assert protocol.prediction("Rare clear lungs.") == "rare clear lungs ."
    long = "Clear lungs. " * 30
    assert len(protocol.reference(long).split()) == 59
    assert len(protocol.prediction(long).split()) == len(ScoringProtocol.full().reference(long).split()) == 90


def test_corpus_bleu_is_silent(capsys):
    assert corpus_bleu(["a b c d", "e f x y"], ["a b c d", "e f g h"])[0] == pytest.approx(0.75)
    assert corpus_bleu([""], ["a b c d"]) == (0, 0, 0, 0)
    assert capsys.readouterr().out == ""
