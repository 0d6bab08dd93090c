from dataclasses import replace

import numpy as np
import pytest
from fixtures.ward import assess, audit_of, grounded, seeded, ward
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.finding_scores import FindingScorer, FindingTable
from glve_cedt.components.evaluation.summary import score_reader
from glve_cedt.components.reader.assessment import Assessments, Calibration, Rule

RULE = Rule("own", 50, 0.9, slope=1, intercept=0, conventional_above=1, absent_below=-1)
CALIBRATION = Calibration(0.1, {"edema": {"frontal": RULE}})


def labelled(*states):
    return [Study(str(at), str(at), "val", labels=(("edema", state),)) for at, state in enumerate(states)]


def edema_scores(studies, probabilities, states):
    said = zip(studies, probabilities, states, strict=True)
    predictions = [grounded(study.id, {"edema": chance}, {"edema": state}) for study, chance, state in said]
    scorer = FindingScorer(FindingTable.of(studies, predictions), resamples=20)
    return scorer.by_finding(scorer.all_rows)["edema"].to_json()


def scores_of_two_members(positives, negatives):
    logits = np.array([*positives, *negatives], float)[:, None, :, None].repeat(2, axis=1)
    studies = labelled(*["present"] * len(positives), *["absent"] * len(negatives))
    present = np.ones((len(studies), 2), bool)
    together = CALIBRATION.assess(logits.mean(axis=2), present).by_study()
    predictions = [grounded(study.id, *said) for study, said in zip(studies, together, strict=True)]
    members = [CALIBRATION.assess(logits[:, :, member], present) for member in range(2)]
    return score_reader(FindingTable.of(studies, predictions), members, {}, resamples=20)


def test_each_score_is_the_usual_one_on_the_studies_and_on_a_resample():
    random = seeded(0)
    studies = ward(random, 120)
    table = FindingTable.of(studies, assess(random, studies))
    table = replace(table, probabilities=table.probabilities.round(1))  # with ties
    scorer, women = FindingScorer(table, resamples=5), np.array([study.sex == "F" for study in studies])
    estimates, column = scorer.by_finding(women)["edema"].estimates, table.scored["edema"]
    for draw in (0, 3):
        rows = np.repeat(np.arange(len(studies)), (scorer.estimator.counts[table.patients, draw] * women).astype(int))
        truth, scores, states = (array[rows, column] for array in (table.truth, table.probabilities, table.states))
        bins = np.minimum((scores * 10).astype(int), 9)
        assert {name: estimate.draws[draw] for name, estimate in estimates.items()} == pytest.approx(
            {
                "auroc": roc_auc_score(truth, scores),
                "average_precision": average_precision_score(truth, scores),
                "sensitivity": np.mean(states[truth == 1] == "present"),
                "specificity": np.mean(states[truth == 0] != "present"),
                "f1": f1_score(truth, states == "present"),
                "false_denial_rate": np.mean(states[truth == 1] == "absent"),
                "miss_rate": np.mean(states[truth == 1] == "absent"),
                "decided_share": np.mean(states != "indeterminate"),
                "calibration_error": np.abs(np.bincount(bins, scores - truth)).sum() / len(truth),
            },
            abs=1e-6,
        )


def test_a_run_and_an_audit_give_the_same_scores_under_the_same_names():
    random = seeded(1)
    studies = ward(random, 100)
    predictions = assess(random, studies)
    table = FindingTable.of(studies, predictions)
    member = Assessments(table.findings, table.probabilities, table.states, *np.zeros((2, *table.states.shape), bool))
    in_a_run, audit = score_reader(table, [member], {}, resamples=200), audit_of(studies, predictions, resamples=200)
    assert in_a_run.findings.keys() == audit.findings.keys()
    for finding, scores in in_a_run.findings.items():
        assert (scores | {"auroc": scores["auroc"].together}).items() <= audit.findings[finding].items()
    assert in_a_run.intervals.items() <= audit.intervals.items()
    assert (in_a_run.mean_auroc.together, in_a_run.miss_rate) == (
        audit.metrics["mean_auroc"],
        audit.metrics["miss_rate"],
    )


def test_an_unassessed_positive_is_neither_found_nor_denied_and_is_outside_the_miss_rate():
    studies = labelled("present", "present", "present", "present", "absent")
    scores = edema_scores(studies, [0.9, 0.1, None, None, 0.1], ["present", "absent", *["not_assessed"] * 2, "absent"])
    assert [scores[name] for name in ("sensitivity", "false_denial_rate", "miss_rate")] == [0.25, 0.25, 0.5]


def test_each_band_has_its_own_precision_and_both_count_for_recall():
    studies = labelled("present", "present", "present", "present", "absent", "absent")
    states = ["present", "possible", "indeterminate", "absent", "possible", "possible"]
    predictions = [
        grounded(study.id, {"edema": 0.8}, {"edema": state}) for study, state in zip(studies, states, strict=True)
    ]
    metrics = audit_of(studies, predictions).metrics
    names = ("present_precision", "possible_precision", "stated_recall", "false_alarm_share")
    assert [metrics[name] for name in names] == pytest.approx([1, 1 / 3, 0.5, 1])


def test_a_share_of_none_in_ten_has_wilsons_interval():
    scores = edema_scores(labelled(*["present"] * 10), [0.5] * 10, ["indeterminate"] * 10)
    assert (scores["sensitivity_low"], scores["sensitivity_high"]) == pytest.approx((0, 0.2775), abs=1e-4)


def test_errors_of_calibration_in_different_bins_dont_cancel():
    studies = labelled("present", "absent", "present", "absent")
    assert edema_scores(studies, [0.25, 0.25, 0.75, 0.75], ["indeterminate"] * 4)["calibration_error"] == 0.25


def test_the_members_together_are_scored_beside_each_alone():
    scores = scores_of_two_members([(4, 4)] * 10 + [(4, -4)] * 10, [(-3, -3)] * 20)
    edema = scores.findings["edema"]
    assert list(vars(edema["auroc"]).values()) == pytest.approx([1, 0.75, 0.3536], abs=1e-4)
    assert (edema["miss_rate"], edema["decided_share"], edema["f1"]) == (0, 0.75, 1)  # possible counts as stated
    assert scores.mean_auroc == edema["auroc"]


def test_a_finding_that_is_never_denied_does_not_dilute_the_miss_rate():
    studies = [Study(str(n), str(n), "test", labels=(("edema", "present"), ("fracture", "present"))) for n in range(4)]
    states = [{"edema": "absent" if n else "present", "fracture": "indeterminate"} for n in range(4)]
    predictions = [grounded(str(n), dict.fromkeys(said, 0.8), said) for n, said in enumerate(states)]
    assert audit_of(studies, predictions).metrics["miss_rate"] == 0.75
