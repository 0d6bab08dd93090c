"""The grounded style, from an assessment and any draft to the whole text."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glve_cedt.components.data.labels import NIH_LABELS
from glve_cedt.components.inference.prediction import Prediction
from glve_cedt.components.inference.report_form import WHY_UNREAD, grounded_sections, unread_sections, whole_text
from glve_cedt.components.reader.assessment import as_assessment, assessed_names, with_state
from glve_cedt.components.reader.states import make_agree
from glve_cedt.components.text.certainty import Certainty, qualified
from glve_cedt.components.text.labeller.anatomy import ruled_out
from glve_cedt.components.text.labeller.labels import asserted, denied, states
from glve_cedt.components.text.sentences import sentences
from glve_cedt.components.writer.editor.claims import PARTS, Claims, broadened
from glve_cedt.components.writer.editor.editor import Editor
from glve_cedt.components.writer.editor.plain_sentences import PLAIN
from glve_cedt.components.writer.editor.site_sentences import site_sentences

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
    return Prediction(
        "", "", "grounded", whole_text(sections), chances, by_name, sections=sections, drafted=edited.drafted
    )


@settings(max_examples=400)
@given(
    st.lists(st.sampled_from(DRAFTED), max_size=20),
    st.sampled_from([0.01, 0.01, 0.1, None]),
    st.dictionaries(st.sampled_from(COMMON) | st.sampled_from(NAMES), st.sampled_from(list(LEVELS))),
)
def test_whatever_the_draft_every_claim_and_every_hedge_is_supported(draft, rest, given):
    prediction = predicted(" ".join(draft), rest, **given)
    assessment, report = prediction.assessment, prediction.report
    stated = with_state(assessment, "present", "possible")
    assert asserted(report) == asserted(prediction.sections["impression"]) == broadened(stated)
    assert asserted(prediction.sections["findings"]) == broadened(stated)
    assert ruled_out(denied(report)) - PARTS <= set(with_state(assessment, "absent"))
    assert not UNFOUNDED.search(report) and not states(prediction.sections["limits"])
    for sentence in sentences(prediction.sections["findings"]):
        hedge = re.search(r"\b(most likely|likely|may|possible)\b", sentence.text.lower())
        for finding in sentence.asserts:
            terms = {TERMS[assessment[name]["probability"]] for name in stated if finding in broadened([name])}
            assert any(re.fullmatch(term, hedge[0]) for term in terms if term) if hedge else None in terms
    assert {name for name, label in prediction.findings.items() if label != "absent"} == set(stated)


def test_a_report_has_findings_by_region_an_impression_by_urgency_and_its_limits():
    draft = "No pneumothorax. Possible cardiomegaly. Likely tortuous aorta. The lungs are clear."
    draft += " There is a pleural effusion."
    given = {"cardiomegaly": 0.4, "tortuous_aorta": 0.8, "pleural_effusion": 0.95, "pneumonia": 0.1, "fracture": None}
    prediction = predicted(draft, sides={"pleural_effusion": "left"}, **given)
    assert prediction.report == (
        "Findings: Possible cardiomegaly. Likely tortuous aorta. There is no consolidation, pulmonary edema or lung "
        "lesion. There is most likely a pleural effusion on the left. No pneumothorax.\n"
        "Impression: Most likely left pleural effusion. Possible cardiomegaly. Likely tortuous aorta.\n"
        "Limits: This report can't be used to exclude mediastinal widening, fracture, pulmonary opacity or anything "
        "else that it doesn't mention."
    )
    assert prediction.drafted == 3 and prediction.scored_text == prediction.sections["findings"]
    assert (prediction.findings["cardiomegaly"], prediction.findings["tortuous_aorta"]) == ("uncertain", "present")


def test_an_impression_says_only_what_was_decided():
    impression = predicted(rest=0.1, pleural_effusion=0.01, cardiomegaly=0.01).sections["impression"]
    assert impression == "No pleural effusion or cardiomegaly. Other findings are not excluded."
    for rest in (0.1, None):
        assert predicted(rest=rest).sections["impression"].startswith("There is no assessment")
        assert not states(predicted(rest=rest).report)


def test_the_limits_tell_of_an_unchecked_age_and_of_unverified_claims():
    limits = predicted(unverified=["cardiomegaly"], age_checked=False).sections["limits"]
    assert "not verified at this site" in limits and "age was not checked" in limits and not states(limits)
    assert "verified" not in predicted(unverified=["cardiomegaly"], cardiomegaly=0.1).report


@pytest.mark.parametrize(
    ("given", "sentence"),
    [
        ({"nodule": 0.1}, "The lungs are clear."),
        ({"granuloma": 0.4}, "The lungs are clear."),
        ({"low_lung_volumes": 0.1}, "The lungs are well expanded."),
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
    assert not states(whole_text(unread_sections(list(WHY_UNREAD))))
