import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from glve_cedt.components.data.truth import BROADER_FINDING
from glve_cedt.components.reader.assessment import AT_ODDS_WITH, STATED, Calibration, Rule

RULE = Rule("own", 50, 0.9, slope=1, intercept=0, absent_below=-3)
NAMES = sorted({*BROADER_FINDING, *AT_ODDS_WITH, *(name for names in AT_ODDS_WITH.values() for name in names)})
SURENESS = {"present": 2, "possible": 1}


@given(st.dictionaries(st.sampled_from(NAMES), st.sampled_from([-5, -2, 0, 3]), min_size=1))
def test_related_findings_agree_whichever_of_them_were_learned(logits):
    calibration = Calibration(0.1, {finding: {"frontal": RULE} for finding in logits})
    by_view = np.array([[list(logits.values())] * 2], float)
    [(probabilities, states)] = calibration.assess(by_view, np.array([[True, False]])).by_study()
    for kind, broad in BROADER_FINDING.items():
        assert SURENESS.get(states[broad], 0) >= SURENESS.get(states.get(kind), 0)
    for finding, others in AT_ODDS_WITH.items():
        assert not (states[finding] == "absent" and any(states.get(other) in STATED for other in others))
    assert not (states["lung_lesion"] in STATED and states.get("nodule") == states.get("mass") == "absent")
    for finding, state in states.items():
        assert state not in STATED or probabilities[finding] >= calibration.bands[state]


@given(st.sets(st.sampled_from([*NAMES, "hernia", "emphysema"]), min_size=1))
def test_a_reader_can_deny_just_what_it_calls_absent_in_the_most_normal_study(learned):
    calibration, frontal = (
        Calibration(0.1, {finding: {"frontal": RULE} for finding in learned}),
        np.array([[True, False]]),
    )
    [(_, states)] = calibration.assess(np.full((1, 2, len(learned)), -5.0), frontal).by_study()
    absent = {finding for finding, state in states.items() if state == "absent"}
    assert calibration.abilities(frontal) == (learned, absent) and absent.isdisjoint({"hernia", "emphysema"})
