from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from baseline.made_up_log import VERSION, made_up_log
from fixtures.reviews import reviewed
from fixtures.ward import seeded

from glve_cedt.components.data.records import Study
from glve_cedt.components.data.truth import relabelled
from glve_cedt.components.monitoring.drift import Subject
from glve_cedt.components.monitoring.log import PredictionLog, baseline_rows
from glve_cedt.components.monitoring.logged_studies import STATES, LoggedVersion
from glve_cedt.components.reader.description import Profile
from glve_cedt.components.reporting.review_account import review_account

LATER = np.arange(600) >= 400


def causes(found):
    return {(signal.cause, signal.station) for signal in found.windows[-1].signals}


def test_a_year_without_a_change_rarely_has_an_alarm():
    years = [reviewed(made_up_log(seeded(year), 300 + 52 * 100)[0]) for year in range(40)]
    assert np.mean([year.of_the_feed != [] or any(window.drift for window in year.windows) for year in years]) <= 0.05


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
    assert found.windows[0].drift and not found.alarms and "1 drifted earlier" in review_account(found).summary


@pytest.mark.parametrize(("state", "score"), [("absent", "miss_rate"), ("indeterminate", "sensitivity")])
def test_a_reader_that_starts_to_miss_effusions_breaks_a_bound(state, score):
    logged, truth = made_up_log(seeded(5), 2000)
    assert not reviewed(logged, truth).breaches
    missed = np.flatnonzero(truth[:, 2] & (np.arange(2000) >= 1900))
    logged.states[missed, 2] = STATES.index(state)
    found = reviewed(logged, truth)
    assert ("pleural_effusion", score) in [(breach.finding, breach.score) for breach in found.breaches]
    assert found.to_json()["drift"] and sum(scores.n for scores in found.slices["month"].values()) == 2000
    assert found.disagreements[0].denied.startswith("pulmonary edema")


def test_a_baseline_unlike_the_thresholds_data_is_told_but_is_no_alarm():
    logged, _ = made_up_log(seeded(6), 500)
    like = Profile(500, tuple(logged.features.mean(axis=0)), {"edema": 0.2}, age=55)
    unlike = Profile(500, tuple(logged.features.mean(axis=0) + 1), {"edema": 0.01}, age=30)
    near, far = (reviewed(logged, profiles=own) for own in ({"a": unlike, "b": like}, {"a": unlike}))
    assert near.baseline.signals == [] and not far.alarms
    assert [signal.name for signal in far.baseline.signals] == ["features", "age", "edema_probability"]


def promoted_at(logged, row):
    """An earlier version, with other features and probabilities, has read the studies before that row."""
    logged.facts["version"] = logged.facts["model"] = pd.Categorical(
        ["earlier"] * row + [VERSION] * (len(logged) - row)
    )
    logged.features[:row] += 5
    logged.probabilities[:row] /= 3
    logged.versions["earlier"] = LoggedVersion("earlier", None)
    return logged


def test_a_promotion_is_no_drift_and_hides_none():
    assert not any(window.drift for window in reviewed(promoted_at(made_up_log(seeded(8), 1000)[0], 450)).windows)
    logged = promoted_at(made_up_log(seeded(8), 500)[0], 400)
    logged.facts.loc[400:, "brightness"] -= 0.1
    assert "The images have changed" in reviewed(logged).alarms[0]
    logged = promoted_at(made_up_log(seeded(8), 1200)[0], 500)
    logged.features[400:, 4] += 1
    assert "had drifted when this version took over" in reviewed(logged).alarms[0]


def test_an_earlier_versions_late_reports_are_checked_until_it_has_long_retired():
    logged, truth = made_up_log(seeded(9), 600)
    promoted_at(logged, 400).states[:400, 2] = STATES.index("absent")
    found = reviewed(logged, truth[:400])
    assert "that earlier read, for pleural effusion" in " ".join(found.alarms) and list(found.slices["model"]) == [
        "earlier"
    ]
    logged.facts.loc[:399, "logged_at"] -= pd.Timedelta(days=31)
    assert reviewed(logged, truth[:400]).breaches and not reviewed(logged, truth[:400]).alarms


def test_the_baseline_stays_when_priors_are_forwarded_until_it_is_reset(workspace):
    log, (logged, _) = PredictionLog(workspace, None), made_up_log(seeded(10), 900)
    first = replace(logged, facts=logged.facts[300:].reset_index(drop=True))
    assert baseline_rows(log, first, 300).tolist() == list(range(300))
    logged.facts.loc[:299, "brightness"] += 0.3
    found = reviewed(logged, baseline=baseline_rows(log, logged, 300))
    assert (found.older, len(found.windows), found.alarms) == (300, 3, [])
    assert baseline_rows(log, logged, 300, reset=True)[0] == baseline_rows(log, logged, 300)[0] == 600


@pytest.mark.parametrize(
    ("column", "rows", "value", "alarm"),
    [
        (
            "logged_at",
            slice(None),
            pd.Timestamp.now("UTC") - pd.Timedelta(days=5),
            "No study has been logged for 5 days",
        ),
        ("station", slice(560, None), "CR1", "DX2 has sent none of the last"),
        ("age", slice(570, None), np.nan, "30% lack an age"),
        ("accession", slice(500, None), "", "100% lack an accession number"),
    ],
)
def test_a_dead_feed_a_stopped_scanner_and_lost_attributes_are_alarms(column, rows, value, alarm):
    logged, _ = made_up_log(seeded(11), 600)
    logged.facts.loc[rows, column] = value
    assert alarm in " ".join(reviewed(logged).alarms)


def test_a_study_has_one_row_that_quotes_its_signed_report():
    logged, _ = made_up_log(seeded(12), 300)
    for row, states in enumerate([["not_assessed"] * 3, ["possible", "present", "absent"], ["absent"] * 3]):
        logged.states[row] = list(map(STATES.index, states))
    reports = [
        "Seen by Dr Roe. Mild edema.\nFree air is seen.",
        "The heart is normal. Small left effusion.",
        "No edema.",
    ]
    signed = [relabelled(Study(f"A{row}", "", "", report=text), None) for row, text in enumerate(reports)]
    assert [(entry.study, *entry[4:]) for entry in reviewed(logged, signed=signed).disagreements] == [
        (
            *("A1", "pleural effusion", "pulmonary edema; cardiomegaly (possible)", ""),
            "“Small left effusion.” “The heart is normal.” It doesn't mention pulmonary edema.",
        ),
        (
            *("A0", "", "", "free intraperitoneal air (not assessed); pulmonary edema (not assessed)"),
            "“Free air is seen.” “Mild edema.”",
        ),
    ]


def test_a_window_drifts_just_where_something_that_is_plotted_has_left_its_band():
    logged, _ = made_up_log(seeded(13), 900)
    logged.facts.loc[400:499, "age"] += 15
    logged.features[600:700][(logged.facts["station"] == "CR1")[600:700], 4] += 1
    logged.facts["sex"] = pd.Categorical([""] * 900)
    windows = reviewed(logged).windows
    outside = [any(test.is_outside for test in window.tested.values()) for window in windows]
    assert outside == [window.drift for window in windows] == [False, True, False, True, False, False]
    assert Subject("age") in windows[0].tested and Subject("women") not in windows[0].tested
