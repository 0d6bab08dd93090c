"""Adapting a made-up reader, which knows edema and ranks pneumonia no better than chance."""

import json
from dataclasses import replace

import numpy as np
import pytest

from glve_cedt.components.adaptation.recalibration import recalibrated
from glve_cedt.components.data.records import Study, as_labels
from glve_cedt.components.reader.assessment import Calibration, Rule
from glve_cedt.components.reader.description import Profile, ReaderDescription
from glve_cedt.components.reader.ensemble import Outputs
from glve_cedt.infra.settings import FindingSettings

KNOWN = ("edema", "fracture", "pneumonia", "pneumothorax")
SHARES = {"edema": 0.3, "pneumonia": 0.4, "tuberculosis": 0.3, "pneumothorax": 0.02}
RULE = Rule("elsewhere", 100, 0.9, slope=1.0, intercept=-3.0, absent_below=-1.0)
PARENT = ReaderDescription("", False, Calibration(0.1, {name: {"frontal": RULE} for name in KNOWN}), {}, {})
AT_HOME = replace(PARENT, profiles={"elsewhere": Profile(1000, (0.8,) * 4 + (0.6,) * 4 + (0.0,) * 24, {}, None)})


def site(seed, count=200, shuffled=False):
    random = np.random.default_rng(seed)
    has = {name: random.random(count) < share for name, share in SHARES.items()}
    logits, features = random.normal(size=(count, 2, 1, len(KNOWN))), random.normal(size=(count, 32))
    logits[:, 0, 0, 0] += 2.5 * has["edema"]
    logits[:, 0, 0, 3] += 2 * has["pneumothorax"]
    features[:, :4] += 2 * has["pneumonia"][:, None]
    features[:, 4:8] += 2 * has["tuberculosis"][:, None]
    order = random.permutation(count) if shuffled else range(count)
    labels = [as_labels({name: "present" if has[name][row] else "absent" for name in has}) for row in order]
    studies = [Study(str(row), str(row), "train", labels=own) for row, own in enumerate(labels)]
    return studies, Outputs(logits, np.tile([True, False], (count, 1)), np.zeros((count, 4, 2)), features), has


@pytest.fixture(scope="module")
def adapted():
    studies, outputs, _ = site(0)
    return recalibrated(PARENT, outputs, studies, FindingSettings())


def test_each_finding_gets_what_its_labels_allow(adapted):
    actions = {name: done.reason or done.action for name, done in adapted.adjustments.items()}
    assert actions == {
        "edema": "recalibrated",
        "fracture": "no local labels",
        "pneumonia": "refitted",
        "pneumothorax": "too few positives",
        "tuberculosis": "learned",
    }
    rare = adapted.adjustments["pneumothorax"]
    assert rare.positives + rare.more_for_a_bound == 10 and adapted.adjustments["edema"].more_for_a_bound == 0


def test_on_new_patients_it_is_calibrated_keeps_the_bound_and_claims_nothing_unchecked(adapted, tmp_path):
    adapted.description.save(tmp_path)
    _, outputs, has = site(1, count=3000)
    assessed = ReaderDescription.load(tmp_path).calibration.assess(
        outputs.mean_logits, outputs.present, outputs.features
    )
    for name in ("edema", "pneumonia", "tuberculosis"):
        column = assessed.findings.index(name)
        assert assessed.probabilities[:, column].mean() == pytest.approx(SHARES[name], abs=0.06)
        assert (assessed.states[~has[name], column] == "absent").mean() > 0.5
        assert (assessed.states[has[name], column] == "absent").mean() < 0.16
    assert set(assessed.states[:, [assessed.findings.index(name) for name in ("fracture", "pneumothorax")]].flat) == {
        "not_assessed"
    }


def states_of(adapted, finding):
    _, outputs, _ = site(1)
    assessed = adapted.description.calibration.assess(outputs.mean_logits, outputs.present, outputs.features)
    column = assessed.findings.index(finding)
    return set(assessed.states[:, column]), set(assessed.unverified[:, column].tolist())


def test_on_like_films_a_finding_with_too_few_labels_keeps_its_parents_rule_as_unverified():
    studies, outputs, _ = site(0)
    adapted = recalibrated(AT_HOME, outputs, studies, FindingSettings())
    assert [adapted.adjustments[name].action for name in ("edema", "fracture", "pneumothorax")] == [
        "recalibrated",
        "kept",
        "kept",
    ]
    assert states_of(adapted, "fracture")[0] >= {"absent", "indeterminate"} and states_of(adapted, "fracture")[1] == {
        True
    }
    assert states_of(adapted, "edema")[1] == {False}
    stricter = recalibrated(AT_HOME, outputs, studies, FindingSettings(max_miss=0.05))
    assert "absent" not in states_of(stricter, "fracture")[0]


def test_other_films_other_ages_and_the_labels_each_speak_against_the_parents_rule():
    studies, outputs, has = site(0)
    children = [replace(study, age=3) for study in studies]
    for changed in ((outputs._replace(features=outputs.features + 1), studies), (outputs, children)):
        adapted = recalibrated(AT_HOME, *changed, FindingSettings())
        assert adapted.unlike and states_of(adapted, "fracture") == ({"not_assessed"}, {False})
    outputs.logits[has["pneumothorax"], 0, 0, 3] = -1.1
    assert "absent" not in states_of(recalibrated(AT_HOME, outputs, studies, FindingSettings()), "pneumothorax")[0]


def test_a_reader_of_format_2_has_the_same_rules_and_all_are_verified(tmp_path):
    PARENT.save(tmp_path)
    stored = json.loads((tmp_path / "reader.json").read_text()) | {"format_version": 2}
    for rules in stored["calibration"]["rules"].values():
        del rules["frontal"]["verified"]
    (tmp_path / "reader.json").write_text(json.dumps(stored))
    assert ReaderDescription.load(tmp_path) == PARENT


def test_few_positives_leave_the_slope_near_the_parents(adapted):
    assert 0.5 < adapted.description.calibration.rules["pneumothorax"]["frontal"].slope < 1.5


def test_shuffled_labels_refit_a_head_at_most_one_time_in_twenty():
    sites = (site(seed, count=120, shuffled=True) for seed in range(60))
    heads = [
        recalibrated(PARENT, outputs, studies, FindingSettings()).description.calibration.heads
        for studies, outputs, _ in sites
    ]
    assert np.mean(list(map(bool, heads))) <= 0.05
