from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from glve_cedt.components.data.records import Study, as_labels
from glve_cedt.components.reader.calibration import NEAR_CHANCE, TOO_FEW, calibrate, miss_threshold
from glve_cedt.components.reader.ensemble import Outputs
from glve_cedt.components.reader.logits import auroc
from glve_cedt.infra.settings import FindingSettings

FRONTAL, LATERAL, BOTH = (True, False), (False, True), (True, True)
TRIALS = 1500  # of the simulations that test the bound on misses


def cohort(count, prevalence=0.2, signal=2.0, views=BOTH, dataset="own", shift=0.0, report="", seed=0):
    """Only the frontal view tells the finding."""
    random = np.random.default_rng(seed)
    truth = np.arange(count) < prevalence * count
    logits = random.normal(shift, 1, (count, 2, 1, 1))
    logits[truth, 0] += signal
    studies = [
        Study(
            str(at),
            str(at),
            "train",
            (),
            report,
            labels=as_labels({"edema": ("absent", "present")[int(has)]}),
            dataset=dataset,
        )
        for at, has in enumerate(truth)
    ]
    return studies, Outputs(logits, np.array([views] * count), np.zeros((count, 1, 2)), logits[:, 0, 0]), truth


def calibrated(*cohorts, **settings):
    outputs = Outputs(*map(np.concatenate, zip(*(outputs for _, outputs, _ in cohorts), strict=True)))
    return calibrate(
        [study for studies, *_ in cohorts for study in studies], ["edema"], outputs, FindingSettings(**settings)
    )


def assessed(calibration, new):
    result = calibration.assess(new[1].mean_logits, new[1].present)
    return result.probabilities[:, 0], result.states[:, 0], new[2]


def conventionally_stated(calibration, new):
    return calibration.assess(new[1].mean_logits, new[1].present).conventional[:, 0].sum()


def test_on_new_studies_the_probabilities_are_true_and_the_misses_bounded():
    probabilities, states, truth = assessed(calibrated(cohort(4000, shift=3)), cohort(8000, shift=3, seed=1))
    gaps = np.bincount((10 * probabilities).astype(int), probabilities - truth)  # in ten bins of equal width
    assert np.abs(gaps).sum() / len(truth) < 0.02
    assert (states[truth] == "absent").mean() == pytest.approx(0.1, abs=0.025)
    assert probabilities[states == "absent"].max() < probabilities[states == "indeterminate"].min()
    assert probabilities[states == "indeterminate"].max() < 0.25 <= probabilities[states == "possible"].min()
    assert probabilities[states == "possible"].max() < 0.75 <= probabilities[states == "present"].min()
    assert truth[states == "present"].mean() >= 0.75 and truth[states == "possible"].mean() >= 0.25


@pytest.mark.parametrize("rate", [0, 0.5, 1, 2])
def test_the_rate_sets_how_many_conventional_reports_state_a_finding_and_no_state(rate):
    calibration = calibrated(cohort(200), rate=rate, max_miss=0.02)
    assert conventionally_stated(calibration, cohort(200)) == 40 * rate
    assert list(assessed(calibration, cohort(200))[1]) == list(
        assessed(calibrated(cohort(200), max_miss=0.02), cohort(200))[1]
    )


def test_the_bands_are_settings():
    probabilities, states, _ = assessed(calibrated(cohort(2000), present_at=0.9, possible_at=0.5), cohort(2000))
    assert probabilities[states == "possible"].min() >= 0.5 and probabilities[states == "present"].min() >= 0.9


def test_a_band_that_clearly_fails_on_a_data_set_is_withheld():
    usual, overcalled = cohort(3000, 0.4, dataset="ward"), cohort(1000, 0.02, shift=1.5, dataset="clinic", seed=1)
    assert calibrated(usual).rules["edema"]["frontal"].withheld == ()
    calibration = calibrated(usual, overcalled)
    assert "present" in calibration.rules["edema"]["frontal"].withheld
    assert "present" not in assessed(calibration, usual)[1]


def test_a_denial_that_would_rule_out_under_half_of_the_healthy_is_not_made():
    assert "absent" not in assessed(calibrated(cohort(4000, signal=0.8)), cohort(500))[1]
    _, states, truth = assessed(calibrated(cohort(4000, signal=2)), cohort(4000, seed=1))
    assert (states[~truth] == "absent").mean() >= 0.5


def test_a_bound_that_needs_more_positives_denies_nothing():
    assert "absent" not in assessed(calibrated(cohort(200), max_miss=0.01), cohort(200))[1]


@pytest.mark.parametrize(("studies", "reason"), [(cohort(45, signal=9), TOO_FEW), (cohort(500, signal=0), NEAR_CHANCE)])
def test_too_few_positives_or_a_reader_at_chance_leave_it_unassessed(studies, reason):
    calibration = calibrated(studies)
    probabilities, states, _ = assessed(calibration, studies)
    assert set(states) == {"not_assessed"} and np.isfinite(probabilities).all()
    assert calibration.preferred("edema")[0][1].not_assessed == reason


def test_blind_readers_are_seldom_assessed():
    blind = (calibrated(cohort(60, signal=0, views=FRONTAL, seed=seed)) for seed in range(200))
    assert sum(not calibration.rules["edema"]["frontal"].not_assessed for calibration in blind) <= 10


def test_views_that_dont_show_it_or_were_not_tested_borrow_no_threshold():
    lateral = cohort(100, views=LATERAL)
    assert set(assessed(calibrated(cohort(500)), lateral)[1]) == {"not_assessed"}
    frontal_only = calibrated(cohort(500, views=FRONTAL))
    probabilities, states, _ = assessed(frontal_only, lateral)
    assert set(states) == {"not_assessed"} and np.isnan(probabilities).all()
    assert (assessed(frontal_only, cohort(100))[1] == assessed(frontal_only, cohort(100, views=FRONTAL))[1]).all()


def test_the_bound_for_a_frontal_alone_holds_on_the_studies_that_have_no_lateral():
    walking, bedridden = cohort(2000, signal=4), cohort(1000, signal=1.5, views=FRONTAL, seed=1)
    bedridden[0][:] = [replace(study, patient=f"in bed {study.patient}") for study in bedridden[0]]
    _, states, truth = assessed(calibrated(walking, bedridden), cohort(8000, signal=1.5, views=FRONTAL, seed=2))
    assert (states[truth] == "absent").mean() == pytest.approx(0.1, abs=0.04)


def test_a_denial_must_hold_on_every_data_set():
    severe, mild = cohort(2000, signal=4, dataset="ward"), cohort(100, signal=2, dataset="clinic", report="Text.")
    calibration = calibrated(mild, severe)
    rule = calibration.rules["edema"]["frontal"]
    assert (rule.dataset, rule.bound_holds_on) == ("ward", ("ward", "clinic"))
    _, states, truth = assessed(calibration, mild)
    assert (states[truth] == "absent").mean() <= 0.1


def test_a_finding_that_another_set_has_often_is_stated_no_more_often_than_it_occurs_in_the_reports():
    rare, common = cohort(1000, 0.005, dataset="clinic", report="Text."), cohort(1000, 0.3, dataset="ward")
    assert conventionally_stated(calibrated(rare, common), rare) == 5


def test_a_set_with_reports_and_enough_positives_sets_the_probabilities():
    larger, with_reports = cohort(2000, 0.5, dataset="labels"), cohort(200, dataset="reports", report="Text.")
    assert calibrated(with_reports, larger).rules["edema"]["frontal"].dataset == "reports"


def test_a_finding_that_was_never_learned_is_said_to_be_unknown():
    _, outputs, _ = cohort(1)
    [(probabilities, states)] = calibrated(cohort(200)).assess(outputs.mean_logits, outputs.present).by_study()
    assert (probabilities["pneumothorax"], states["pneumothorax"]) == (None, "not_assessed")


@given(st.lists(st.tuples(st.sampled_from([0, 1, np.nan]), st.integers(0, 5)), min_size=1))
def test_auroc_is_scikit_learns_over_the_known_labels(pairs):
    truth, scores = np.array(pairs, float).T
    known = ~np.isnan(truth)
    expected = pytest.approx(roc_auc_score(truth[known], scores[known])) if len(set(truth[known])) == 2 else None
    assert auroc(truth, expit(scores)) == expected


def mean_miss(scores_of, patients, max_miss):
    """Scores are uniform between 0 and 1, so a threshold is the share of all positives that it would miss."""
    random = np.random.default_rng(0)
    misses = [miss_threshold(scores_of(random), patients, max_miss) or 0 for _ in range(TRIALS)]
    return np.mean(misses), 3 * np.std(misses) / TRIALS**0.5


@pytest.mark.parametrize("max_miss", [0.05, 0.1, 0.2])
@pytest.mark.parametrize("positives", [10, 14, 25, 58, 100, 300, 1000])
def test_the_conformal_threshold_misses_at_most_its_share_and_not_much_less(positives, max_miss):
    miss, error = mean_miss(lambda random: random.random(positives), range(positives), max_miss)
    assert max_miss - 1 / (positives + 1) - error <= miss <= max_miss + error


def test_the_plain_quantile_would_break_the_bound_at_ten_positives():
    assert np.quantile(np.random.default_rng(0).random((TRIALS, 10)), 0.1, axis=1).mean() > 0.15


def test_a_patients_many_studies_count_as_one():
    patients = np.repeat(range(12), [30, *[5] * 11])
    miss, error = mean_miss(lambda random: random.random(12)[patients], patients.tolist(), 0.1)
    assert 0 < miss <= 0.1 + error


def test_tied_scores_are_not_missed():
    assert miss_threshold(np.ones(50), range(50), 0.1) == 1


@pytest.mark.parametrize("positives", [0, 8])
def test_too_few_positives_give_no_threshold(positives):
    assert miss_threshold(np.arange(positives), range(positives), 0.1) is None
