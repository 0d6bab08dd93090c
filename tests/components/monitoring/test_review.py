from dataclasses import replace

import numpy as np
import pytest
from baseline.made_up_log import FINDINGS, made_up_log
from fixtures.ward import seeded

from glve_cedt.components.data.labels import as_labels
from glve_cedt.components.data.records import Study
from glve_cedt.components.monitoring.logged_studies import STATES
from glve_cedt.components.monitoring.review import review
from glve_cedt.components.monitoring.signed_reports import Signed
from glve_cedt.components.reader.assessment import Calibration
from glve_cedt.components.reader.description import ReaderDescription
from glve_cedt.components.reader.profile import Profile
from glve_cedt.infra.config.settings import MonitorSettings

READER = ReaderDescription("", False, Calibration(0.1, {}), {}, {})
LATER = np.arange(600) >= 400


def reviewed(logged, truth=None, reader=READER):
    signed = None
    if truth is not None:
        labels = [
            as_labels({name: "present" if has else "absent" for name, has in zip(FINDINGS, row, strict=True)})
            for row in truth
        ]
        signed = Signed(
            np.arange(len(truth)), [Study(f"A{row}", "", "", labels=own) for row, own in enumerate(labels)], 0, {}
        )
    return review(logged, reader, signed, ["month", "station"], MonitorSettings())


def causes(found):
    return {(signal.cause, signal.station) for signal in found.windows[-1].signals}


def test_a_year_without_a_change_rarely_has_an_alarm():
    years = [reviewed(made_up_log(seeded(year), 300 + 52 * 100)[0]) for year in range(40)]
    assert np.mean([any(window.drift for window in year.windows) for year in years]) <= 0.05


def test_one_patients_many_studies_raise_no_alarm():
    logged, _ = made_up_log(seeded(0), 600)
    logged.facts.loc[550:, "patient"], logged.features[550:] = "the same", logged.features[550] + 3
    assert not reviewed(logged).alarms


def test_a_changed_scanner_is_named():
    logged, _ = made_up_log(seeded(1), 600)
    logged.facts.loc[LATER & (logged.facts["station"] == "DX2"), "brightness"] -= 0.1
    found = reviewed(logged)
    assert [window.drift for window in found.windows] == [False, True, True]
    assert "The images have changed on DX2." in found.alarms[0] and causes(found) <= {
        ("images", None),
        ("images", "DX2"),
    }


def test_children_and_more_disease_are_the_mix_of_patients():
    logged, _ = made_up_log(seeded(2), 600)
    children = LATER & (np.arange(600) % 5 == 0)
    logged.facts.loc[children, "age"] = 3
    logged.features[children, 5] += 2
    found = reviewed(logged)
    assert "share of children went from 0% to 20%" in found.alarms[0] and causes(found) == {("patients", None)}
    assert causes(reviewed(made_up_log(seeded(3), 600, np.where(LATER, 0.6, 0.2))[0])) == {("patients", None)}


def test_a_few_patients_of_another_kind_raise_an_alarm_without_ages_and_one_odd_film_does_not():
    logged, _ = made_up_log(seeded(7), 600)
    logged.facts["age"] = np.nan
    logged.features[550] += 100
    assert not reviewed(logged).alarms
    logged.features[LATER & (np.arange(600) % 5 == 0), 4:12] += 3
    assert "may also be other patients" in reviewed(logged).alarms[0]


def test_an_alarm_ends_when_the_windows_are_usual_again():
    logged, _ = made_up_log(seeded(4), 900)
    logged.features[300:400, 4] += 1
    found = reviewed(logged)
    assert found.windows[0].drift and not found.alarms and "1 drifted earlier" in found.verdict


@pytest.mark.parametrize(("state", "score"), [("absent", "miss_rate"), ("indeterminate", "sensitivity")])
def test_a_reader_that_starts_to_miss_effusions_breaks_a_bound(state, score):
    logged, truth = made_up_log(seeded(5), 2000)
    assert not reviewed(logged, truth).breaches
    missed = np.flatnonzero(truth[:, 2] & (np.arange(2000) >= 1900))
    logged.states[missed, 2] = STATES.index(state)
    found = reviewed(logged, truth)
    assert ("pleural_effusion", score) in [(breach.finding, breach.score) for breach in found.breaches]
    assert found.to_json()["drift"] and sum(scores.n for scores in found.slices["month"].values()) == 2000
    assert (found.disagreements[0].finding, found.disagreements[0].model) == ("edema", "absent")


def test_a_baseline_unlike_the_thresholds_data_is_told_but_is_no_alarm():
    logged, _ = made_up_log(seeded(6), 500)
    like = Profile(500, tuple(logged.features.mean(axis=0)), {"edema": 0.2}, age=55)
    unlike = Profile(500, tuple(logged.features.mean(axis=0) + 1), {"edema": 0.01}, age=30)
    near, far = (
        reviewed(logged, reader=replace(READER, profiles=own)) for own in ({"a": unlike, "b": like}, {"a": unlike})
    )
    assert near.against_thresholds_data == [] and not far.alarms
    assert [signal.name for signal in far.against_thresholds_data] == ["features", "age", "edema_probability"]
