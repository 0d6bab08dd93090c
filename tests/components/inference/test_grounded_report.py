import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glve_cedt.components.data.labels import NIH_LABELS
from glve_cedt.components.data.truth import BROADER_FINDING
from glve_cedt.components.inference.grounded_report import CAVEAT, grounded_report, noun
from glve_cedt.components.reader.assessment import assessed_names, with_state
from glve_cedt.components.text.labeller.labels import asserted, denied
from glve_cedt.components.text.labeller.lexicon import load_lexicon
from glve_cedt.components.text.sentences import ruled_out
from glve_cedt.components.writer.editor.plain_sentences import PLAIN

NAMES = assessed_names([*PLAIN, *NIH_LABELS.values()])
ANATOMY = {name for meaning in load_lexicon().meanings.values() for name in meaning.anatomy}
STATES = ["present", "indeterminate", "absent", "not_assessed"]
SIDE_OR_SIZE = re.compile(r"\b(left|right|bilateral|small|large|mild|moderate|severe|stable|acute|clear)\b", re.I)


def assessment(rest="absent", **states):
    return {name: {"probability": 0.5, "state": states.get(name, rest)} for name in NAMES}


@settings(max_examples=400)
@given(st.sampled_from(STATES), st.dictionaries(st.sampled_from(NAMES), st.sampled_from(STATES)))
def test_a_report_states_what_is_present_denies_only_what_is_absent_and_names_what_is_not_assessed(rest, states):
    given = assessment(rest, **states)
    report = grounded_report(given)
    assert asserted(report) == {BROADER_FINDING.get(name, name) for name in with_state(given, "present")}
    assert ruled_out(denied(report)) - ANATOMY <= set(with_state(given, "absent"))
    assert not denied(report) & ANATOMY, "no blanket sentence"
    assert not SIDE_OR_SIZE.search(report)
    closing = report.partition(CAVEAT)[2]
    assert bool(closing) == bool(with_state(given, "not_assessed"))
    assert all(noun(name) in closing for name in with_state(given, "not_assessed"))


def test_a_report_reads_as_prose():
    present = dict.fromkeys(["cardiomegaly", "lung_opacity", "atelectasis", "tortuous_aorta"], "present")
    given = assessment(**present, pneumothorax="indeterminate", fracture="not_assessed", hernia="not_assessed")
    assert grounded_report(given) == (
        "The heart is enlarged. The aorta is tortuous. There is a pulmonary opacity, with atelectasis. "
        "There is no consolidation, pneumonia, pulmonary edema or lung lesion. No pleural effusion is seen. "
        f"Evaluation for pneumothorax is inconclusive. {CAVEAT} Not assessed: fracture and hernia."
    )


@pytest.mark.parametrize(
    ("states", "finding"),
    [
        ({"nodule": "indeterminate"}, "lung_lesion"),
        ({"pneumonia": "not_assessed"}, "lung_opacity"),
        ({"infiltration": "present"}, "lung_opacity"),
        ({"blunted_angle": "present"}, "pleural_effusion"),
    ],
)
def test_a_denial_that_would_cover_more_than_is_absent_is_left_out(states, finding):
    assert finding in denied(grounded_report(assessment())) - denied(grounded_report(assessment(**states)))
