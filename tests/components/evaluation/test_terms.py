import pytest
from hypothesis import given
from hypothesis import strategies as st

from glve_cedt.components.evaluation.clinical import Terms


def term_f1(prediction, reference):
    return Terms(prediction).f1(Terms(reference))


SENTENCES = ["The heart is enlarged.", "The lungs are clear.", "No pneumothorax.", "Small left effusion."]
reports = st.lists(st.sampled_from(SENTENCES) | st.text(max_size=20)).map(" ".join)


@pytest.mark.parametrize(
    ("report", "other"),
    [
        ("osseous structures are unremarkable", "the bones are normal"),
        ("No acute bony abnormality.", "The skeleton is intact."),
        ("The heart is not enlarged.", "No cardiomegaly."),
        ("Normal heart size.", "The cardiac silhouette is within normal limits."),
        ("Mild cardiomegaly.", "The heart is slightly enlarged."),
        ("The heart and mediastinum are normal.", "Unremarkable cardiomediastinal silhouette."),
        ("Tiny left pleural effusion.", "The effusion on the left is small."),
        ("No effusion or pneumothorax.", "no pneumothorax . no pleural fluid ."),
        ("No acute disease.", "No acute cardiopulmonary findings."),
        ("The lungs are hyperexpanded.", "Hyperinflation."),
        ("Clear lungs. Clear lungs.", "The lungs are clear."),
    ],
)
def test_the_same_facts_in_other_words_get_full_marks(report, other):
    assert term_f1(report, other) == 1


def test_a_flipped_finding_costs_more_than_a_dropped_normal_sentence():
    rest = " The lungs are clear. No pneumothorax."
    reference = f"The heart is enlarged.{rest} The bones are normal."
    flipped = term_f1(f"The heart is not enlarged.{rest} The bones are normal.", reference)
    dropped = term_f1(f"The heart is enlarged.{rest}", reference)
    assert (flipped, dropped) == pytest.approx((6 / 11, 12 / 13))
    assert term_f1("the heart is enlarged", "the heart is not enlarged") == 0


def test_a_wrong_size_or_side_costs_more_than_a_normal_sentence_and_less_than_the_disease():
    reference = "Small left effusion. Clear lungs."
    missed = term_f1("Clear lungs.", reference)
    wrong_size = term_f1("Large left effusion. Clear lungs.", reference)
    wrong_side = term_f1("Small right effusion. Clear lungs.", reference)
    assert missed < wrong_size == wrong_side < term_f1("Small left effusion.", reference) < 1


def test_reports_without_facts():
    assert term_f1("", "Clear lungs.") == term_f1("", "") == term_f1("Two views.", "One view.") == 0
    assert term_f1("two views .", "Two views.") == 1


@given(reports, reports)
def test_the_score_is_a_symmetric_share(report, other):
    assert 0 <= term_f1(report, other) == term_f1(other, report) <= 1
