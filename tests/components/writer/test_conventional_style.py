from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glve_cedt.components.text.labeller.labels import WHOLE, asserted, states
from glve_cedt.components.text.labeller.lexicon import load_lexicon
from glve_cedt.components.text.protocols import words
from glve_cedt.components.text.sentences import repeats_itself, sentences
from glve_cedt.components.text.tokeniser import Vocabulary
from glve_cedt.components.writer.editor import ConsensusSearch, Editor
from glve_cedt.components.writer.finishing import count_phrases
from glve_cedt.components.writer.model import PhraseBank
from glve_cedt.components.writer.statements import PLAIN, Claims

USUAL = "The heart size is normal. The lungs are clear. There is no pleural effusion or pneumothorax."
EFFUSION = "There is a small left pleural effusion."
REPORTS = [
    *[USUAL] * 5,
    "Normal cardiomediastinal silhouette. Lungs are clear. No pneumothorax. No acute bony abnormality.",
    "The heart is enlarged. The lungs are clear. There is no pleural effusion or pneumothorax.",
    *[f"The heart size is normal. {EFFUSION} No pneumothorax."] * 3,
]
DRAFTS = [*REPORTS, "Stable right basilar opacity.", "There is a patchy opacity in the right lower lobe."]
FILLERS = sorted({sentence.text for report in REPORTS for sentence in sentences(report) if not sentence.asserts})
SEEN = ["cardiomegaly", "lung_opacity", "pleural_effusion"]


@pytest.fixture(scope="module")
def editor():
    bank = PhraseBank(
        count_phrases([[*map(words, REPORTS)]], 1)[0], REPORTS, FILLERS, ["Moderate cardiomegaly.", EFFUSION], (18, 4)
    )
    return Editor(bank=replace(bank, normal_report=ConsensusSearch(bank).best_normal_report(19)))


def edit(editor, draft, findings, expected, assessment=None):
    return editor.edit(draft, Claims.conventional(assessment or {}, findings), expected_findings=expected).text


def test_a_normal_study_gets_the_wording_that_most_reports_share(editor):
    assert editor.bank.normal_report == USUAL
    assert edit(editor, "Heart is normal. Heart is normal. There is a granuloma.", frozenset(), -0.5) == USUAL


def test_the_drafts_own_sentence_on_a_finding_stays_where_reports_often_have_it(editor):
    report = edit(editor, f"{EFFUSION} No pleural effusion.", frozenset({"pleural_effusion"}), 1.5)
    assert EFFUSION in report and "no pleural effusion" not in report.lower()


def test_a_plain_sentence_replaces_the_drafts_where_it_is_the_likelier(editor):
    report = edit(editor, "Moderate cardiomegaly. The heart size is normal.", frozenset({"cardiomegaly"}), 0)
    assert "The heart is enlarged." in report and "normal" not in report.lower()


def test_a_sentence_that_no_real_report_has_is_replaced(editor):
    report = edit(editor, "There is a small large pleural effusion.", frozenset({"pleural_effusion"}), 1)
    assert PLAIN["pleural_effusion"] in report and "small" not in report


def test_one_patients_phrase_is_not_stored():
    assert {gram for gram, _ in count_phrases([[["a", "b"]] * 3, [["a", "c"]]], min_patients=2)[0]} == {("a",)}


def test_a_finding_that_the_draft_misses_gets_a_sentence_that_needs_no_earlier_study(editor):
    report = edit(editor, "The lungs are clear. Unchanged XXXX opacity.", frozenset({"lung_opacity"}), 1)
    assert PLAIN["lung_opacity"] in report and "clear" not in report and "XXXX" not in report


SUBJECTS = {name for meaning in load_lexicon().meanings.values() for name in meaning.findings | meaning.anatomy} - {
    WHOLE
}


@pytest.mark.parametrize("finding", sorted(SUBJECTS))
def test_whatever_a_reader_can_learn_has_a_plain_sentence_that_reaches_the_report(editor, finding):
    [sentence] = sentences(PLAIN[finding])
    assert sentence.asserts == {finding} and sentence.fits({finding})
    assert asserted(edit(editor, USUAL, frozenset({finding}), 1)) == {finding}


def test_more_expected_findings_make_a_longer_report(editor):
    assert len(edit(editor, "", frozenset(), 3)) > len(edit(editor, "", frozenset(), 0))


@given(st.frozensets(st.sampled_from(SEEN)), st.lists(st.sampled_from(DRAFTS), max_size=3), st.floats(0, 5))
def test_any_draft_ends_up_stating_just_the_findings_once(editor, findings, drafts, expected):
    report = edit(editor, " ".join(drafts), findings, expected)
    assert asserted(report) == findings
    assert all(sentence.fits(findings) for sentence in sentences(report)) and not repeats_itself(sentences(report))


@pytest.mark.parametrize("consensus", [True, False])
@pytest.mark.parametrize(("state", "label"), [("present", "present"), ("possible", "uncertain")])
def test_it_never_denies_what_the_assessment_states_even_below_its_own_threshold(editor, consensus, state, label):
    assessment = {name: {"state": state, "probability": 0.8} for name in ("pneumothorax", "nodule")}
    said = states(edit(editor if consensus else Editor(), USUAL, (), 1, assessment))
    assert said["pneumothorax"] == said["lung_lesion"] == label and "lungs" not in said
    assert said["cardiomegaly"] == "absent"


def test_without_a_phrase_bank_a_draft_that_the_labeller_cant_read_stays():
    assert edit(Editor(), "Kein Befund. Herz normal gross.", (), 0) == "Kein Befund. Herz normal gross."


def test_a_phrase_bank_is_stored_as_the_models_own_tokens(editor):
    vocabulary = Vocabulary.of([[*REPORTS, *editor.bank.finding_sentences]], min_count=1)
    assert PhraseBank.from_json(editor.bank.to_json(vocabulary), vocabulary) == editor.bank
