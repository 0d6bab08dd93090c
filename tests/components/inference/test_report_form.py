"""The grounded style, from an assessment and any draft to the whole text."""

import re
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glve_cedt.components.data.records import NIH_LABELS, Study, as_labels
from glve_cedt.components.data.report_files import in_section
from glve_cedt.components.evaluation.clinical import denied_by
from glve_cedt.components.evaluation.finding_scores import FindingScorer, Tally
from glve_cedt.components.inference.account import StudyAccount
from glve_cedt.components.inference.prediction import (
    NOTHING_DECIDED,
    WHY_UNREAD,
    Prediction,
    grounded_sections,
    unread_sections,
    whole_text,
)
from glve_cedt.components.reader.assessment import Calibration, as_assessment, assessed_names, make_agree, with_state
from glve_cedt.components.reporting.page_content import outcomes_of
from glve_cedt.components.text.draft import LINES, MARK
from glve_cedt.components.text.finding_names import INCIDENTAL, PARTS, PERTINENT, noun
from glve_cedt.components.text.labeller.anatomy import ruled_out
from glve_cedt.components.text.labeller.labels import asserted, denied, states
from glve_cedt.components.text.sentences import Certainty, qualified, sentences
from glve_cedt.components.writer.editor import Editor
from glve_cedt.components.writer.site_sentences import site_sentences
from glve_cedt.components.writer.statements import PLAIN, Claims, broadened

NAMES = assessed_names([*PLAIN.keys() - PARTS, *NIH_LABELS.values()])
# Each probability with its state, and the term that a statement must then have.
LEVELS = {0.99: "present", 0.95: "present", 0.8: "present", 0.4: "possible", 0.1: "indeterminate", 0.01: "absent"}
LEVELS |= {None: "not_assessed"}
TERMS = {0.99: None, 0.95: "most likely", 0.8: "likely", 0.4: "may|possible"}
SITE = (
    "The lungs are clear. No pleural effusion or pneumothorax. No pneumothorax. Heart size is normal. "
    "Mild cardiomegaly. Normal cardiomediastinal silhouette. There is a small left pleural effusion. "
    "No acute bony abnormality. Tortuous aorta. There is a nodule. There are low lung volumes. "
    "There is a calcified granuloma. The lungs are well expanded."
)
EDITOR = Editor(site_sentences([[SITE]] * 3, 1))
DRAFTED = [qualified(text, level) for text in EDITOR.site_sentences for level in Certainty]
DRAFTED = [
    *filter(None, DRAFTED),
    "There is a large right pleural effusion.",
    "Cardiomegaly is unchanged.",
    "Heart heart.",
]
COMMON = ["cardiomegaly", "pleural_effusion", "pneumothorax", "nodule", "lung_lesion", "granuloma", "calcification"]
UNFOUNDED = re.compile(r"\b(left|right|bilateral|small|large|mild|moderate|severe|stable|unchanged)\b", re.I)


def predicted(draft="", rest=0.01, sides=None, unverified=(), age_checked=True, **given):
    probabilities = np.array([[given.get(name, rest) for name in NAMES]], float)
    said = np.array([[LEVELS[given.get(name, rest)] for name in NAMES]], object)
    make_agree(NAMES, said, probabilities)
    chances = {
        name: None if np.isnan(chance) else chance
        for name, chance in zip(NAMES, probabilities[0].tolist(), strict=True)
    }
    by_name = dict(zip(NAMES, said[0], strict=True))
    assessment = as_assessment(chances, by_name, unverified)
    edited = EDITOR.edit(draft, Claims.grounded(assessment), sides)
    sections = grounded_sections(edited.text, assessment, sides or {}, age_checked)
    report, withheld = whole_text(sections, by_name), Calibration(0.1, {}).withheld(chances, by_name)
    return Prediction(
        "", "", "grounded", report, chances, by_name, withheld=withheld, sections=sections, drafted=edited.drafted
    )


ANY_STUDY = (
    st.lists(st.sampled_from(DRAFTED), max_size=20),
    st.sampled_from([0.01, 0.01, 0.1, None]),
    st.dictionaries(st.sampled_from(COMMON) | st.sampled_from(NAMES), st.sampled_from(list(LEVELS))),
)


@settings(max_examples=400)
@given(*ANY_STUDY)
def test_whatever_the_draft_every_claim_and_every_hedge_is_supported(draft, rest, given):
    prediction = predicted(" ".join(draft), rest, **given)
    assessment, report = prediction.assessment, prediction.report
    stated = with_state(assessment, "present", "possible")
    assert asserted(report) == asserted(prediction.sections["findings"]) == broadened(stated)
    assert asserted(prediction.sections["impression"]) == broadened(stated).difference(INCIDENTAL)
    assert ruled_out(denied(report)) - PARTS <= set(with_state(assessment, "absent"))
    assert not UNFOUNDED.search(report) and not states(prediction.sections["limits"])
    for sentence in sentences(prediction.sections["findings"]):
        hedge = re.search(r"\b(most likely|likely|may|possible)\b", sentence.text.lower())
        for finding in sentence.asserts:
            terms = {TERMS[assessment[name]["probability"]] for name in stated if finding in broadened([name])}
            assert any(re.fullmatch(term, hedge[0]) for term in terms if term) if hedge else None in terms
    assert {name for name, label in prediction.findings.items() if label != "absent"} == set(stated)


@settings(max_examples=300)
@given(*ANY_STUDY, st.sets(st.sampled_from(COMMON) | st.sampled_from(NAMES)))
def test_what_is_written_shown_and_counted_is_the_same(draft, rest, given, true):
    prediction = predicted(" ".join(draft), rest, sides={"pleural_effusion": "left"}, **given)
    report, account = prediction.report, StudyAccount.of(prediction.to_json() | {"synthetic": False})
    shown = defaultdict(set, {group.state: {row.finding for row in group.rows} for group in account.groups})
    written_denials = {name for name in NAMES if broadened([name]) <= denied_by(report, None)}
    assert (
        shown["absent"] == written_denials == {name for name, label in prediction.findings.items() if label == "absent"}
    )
    assert broadened(shown["present"] | shown["possible"]) == asserted(report)

    left_open = " ".join(MARK.findall(report))
    for finding in set(PERTINENT) - {"consolidation", "pneumonia"}:  # "opacity" stands for those two
        assert (noun(finding) in left_open) == (finding in shown["indeterminate"] | shown["not_assessed"])
    assert [line.partition(":")[0] for line in report.splitlines()[1:6]] == list(LINES)[:5]
    assert in_section("a table", [(report, "")], "findings") == [prediction.scored_text.removeprefix(NOTHING_DECIDED)]

    labels = as_labels({name: "present" if name in true else "absent" for name in NAMES})
    scorer = FindingScorer.of([Study("", "", "test", labels=labels)], [prediction], None, resamples=0)
    tally, in_the_gallery = Tally.of(scorer), outcomes_of(scorer, 0)
    stated = shown["present"] | shown["possible"]
    for outcome, findings in {
        "denied": true & written_denials,
        "found": true & stated,
        "invented": stated - true,
    }.items():
        assert {name for name, counts in tally.by_finding.items() if getattr(counts, outcome)} == findings
        assert {name for name, own in in_the_gallery.items() if own == outcome} == findings


def test_a_draft_has_a_line_for_each_part_and_an_impression_of_what_would_change_care():
    draft = "No pneumothorax. Possible cardiomegaly. Likely tortuous aorta. The lungs are clear."
    draft += " There is a pleural effusion."
    given = {"cardiomegaly": 0.4, "tortuous_aorta": 0.8, "pleural_effusion": 0.95, "free_air": 0.4}
    given |= dict.fromkeys(("pneumothorax", "edema", "tuberculosis", "hernia"), 0.01)
    prediction = predicted(draft, 0.1, sides={"pleural_effusion": "left"}, **given)
    assert prediction.report.splitlines() == [
        "Findings:",
        "Lungs: There is no pulmonary edema. No tuberculosis. [Check for lung lesion and pulmonary opacity.]",
        "Pleura: There is most likely a pleural effusion on the left. No pneumothorax.",
        "Heart and mediastinum: Possible cardiomegaly. Likely tortuous aorta. [Check for mediastinal widening.]",
        "Bones: [Check for fracture.]",
        "Devices: [Check for support device.]",
        "Other: There may be free intraperitoneal air.",
        "Impression: Possible free intraperitoneal air. Most likely left pleural effusion. Possible cardiomegaly. "
        "[Other findings are not excluded.]",
        "Limits: Only what the report denies is ruled out.",
    ]
    assert prediction.drafted == 3 and prediction.scored_text.startswith(
        "Possible cardiomegaly. Likely tortuous aorta."
    )
    assert (prediction.findings["cardiomegaly"], prediction.findings["tortuous_aorta"]) == ("uncertain", "present")
    assert prediction.states["hernia"] == "indeterminate"


def test_an_impression_says_only_what_was_decided_and_no_incidental():
    decided = {"pleural_effusion": 0.01, "cardiomegaly": 0.01, "degenerative_change": 0.4}
    impression = predicted(rest=0.1, **decided).sections["impression"]
    assert impression == "No pleural effusion or cardiomegaly. [Other findings are not excluded.]"
    assert predicted(pleural_effusion=0.99).sections["impression"] == "Pleural effusion."
    for rest in (0.1, None):
        assert predicted(rest=rest, scarring=0.8).sections["impression"].startswith("[For the radiologist")
        assert not states(predicted(rest=rest).report)


def test_no_probability_is_shown_that_the_model_doesnt_stand_behind():
    chances = {"emphysema": 0.81, "cardiomegaly": 0.93, "calcification": 0.29, "deformity": 0.02, "edema": 0.1}
    said = dict(zip(chances, ("indeterminate", "possible", "possible", "not_assessed", "indeterminate"), strict=True))
    prediction = Prediction(
        "", "", "grounded", "", chances, said, withheld=Calibration(0.1, {}).withheld(chances, said)
    )
    text = StudyAccount.of(prediction.to_json() | {"synthetic": False}).text
    assert re.findall(r"\d+%", text) == ["29%", "10%"]
    assert "Emphysema (no probability: the model suspects it, but was too often wrong" in text
    assert "Cardiomegaly (no probability: the model was too often wrong when it was surer" in text


def test_the_limits_tell_of_an_unchecked_age_and_of_unverified_claims():
    limits = predicted(unverified=["cardiomegaly"], age_checked=False).sections["limits"]
    assert "not verified at this site" in limits and "age was not checked" in limits and not states(limits)
    assert "verified" not in predicted(unverified=["cardiomegaly"], cardiomegaly=0.1).report


@pytest.mark.parametrize(
    ("given", "sentence"),
    [
        ({"nodule": 0.1}, "The lungs are clear."),
        ({"granuloma": 0.4}, "The lungs are clear."),
        ({"dislocation": None}, "No acute bony abnormality."),
        ({"pneumothorax": 0.1}, "No pleural effusion or pneumothorax."),
    ],
)
def test_a_denial_that_would_cover_more_than_is_absent_is_left_out(given, sentence):
    assert sentence in predicted(sentence).report and sentence not in predicted(sentence, **given).report


def test_a_lung_lesion_is_called_a_nodule_only_if_the_reader_says_so_or_cant_tell():
    draft = "There may be a nodule."
    assert draft in predicted(draft, nodule=0.4).report and draft in predicted(draft, None, lung_lesion=0.4).report
    assert draft not in predicted(draft, lung_lesion=0.4, nodule=0.1).report


def test_the_report_of_an_unread_study_claims_nothing():
    assert not states(whole_text(unread_sections(list(WHY_UNREAD)), {}, list(WHY_UNREAD)))
