import pytest

from glve_cedt.components.text.sentences import Certainty, certainty_of, qualified
from glve_cedt.components.writer.site_sentences import site_sentences


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("There is a small left pleural effusion.", "There is a pleural effusion."),
        ("Stable mild cardiomegaly.", "Cardiomegaly."),
        ("The heart is large.", "The heart is large."),
        ("There is a patchy opacity in the right lower lobe.", "There is an opacity."),
        ("No large pleural effusion or pneumothorax.", "No pleural effusion or pneumothorax."),
        ("There is a 5 mm nodule.", None),
        ("The effusion has improved.", None),
        ("Possible atelectasis.", None),
        ("Left-sided pacemaker.", None),
        ("Old rib fracture.", None),
        ("The lungs are hyperexpanded but clear.", None),
        ("Cardiomegaly without edema.", None),
        ("Heart size is at the upper limits of normal.", None),
        ("Two views were obtained.", None),
    ],
)
def test_a_sentence_is_kept_only_as_far_as_states_can_support_it(written, kept):
    assert site_sentences([[written]] * 3, min_count=1) == ([kept] if kept else [])


def test_a_sentence_of_fewer_than_three_patients_is_not_kept():
    assert site_sentences([["Cardiomegaly."] * 5, ["Cardiomegaly."]], min_count=1) == []


@pytest.mark.parametrize(
    ("flat", "probability", "worded"),
    [
        ("The heart is enlarged.", 0.99, "The heart is enlarged."),
        ("The heart is enlarged.", 0.95, "The heart is most likely enlarged."),
        ("There are low lung volumes.", 0.75, "There are likely low lung volumes."),
        ("A nodule is seen.", 0.74, "A nodule may be present."),
        ("Thoracic spondylosis.", 0.3, "Possible thoracic spondylosis."),
    ],
)
def test_the_wording_follows_the_probability(flat, probability, worded):
    assert qualified(flat, certainty_of(probability)) == worded


def test_a_sentence_with_no_place_for_a_hedge_gets_none():
    assert qualified("The spine shows degenerative changes.", Certainty.POSSIBLE) is None
