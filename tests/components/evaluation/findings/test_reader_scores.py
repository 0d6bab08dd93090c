import numpy as np
import pytest

from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.findings.reader_scores import calibration_error, score_reader
from glve_cedt.components.reader.assessment import Calibration, Rule
from glve_cedt.components.reader.description import ReaderDescription

RULE = Rule("own", 50, 0.9, slope=1, intercept=0, present_above=1, absent_below=-1)
READER = ReaderDescription("", False, Calibration(0.1, {"edema": {"frontal": RULE}}), {}, {})


def scores_of(positives, negatives):
    """Each study's logits are by two members."""
    logits = np.array([*positives, *negatives], float)[:, None, :, None].repeat(2, axis=1)
    states = ["present"] * len(positives) + ["absent"] * len(negatives)
    studies = [
        Study(str(at), str(at), "val", labels=(("edema", state),), dataset="own") for at, state in enumerate(states)
    ]
    return score_reader(studies, READER, logits, np.ones((len(studies), 2), bool), np.zeros((len(studies), 1, 2)))[
        "own"
    ]


def test_the_members_together_are_scored_beside_each_alone():
    scores = scores_of([(4, 4)] * 10 + [(4, -4)] * 10, [(-3, -3)] * 20)
    edema = scores.findings["edema"]
    assert (edema.auroc.together, edema.auroc.mean) == (1, 0.75) and edema.auroc.std == pytest.approx(0.3536, abs=1e-4)
    assert (edema.miss_rate, edema.decided_share, edema.f1) == (0, 0.75, pytest.approx(2 / 3))
    assert scores.mean_auroc == edema.auroc and not scores.breaks_bound(0.1)


@pytest.mark.parametrize(("missed", "breaks"), [(12, False), (20, True)])
def test_only_clearly_more_misses_break_the_bound(missed, breaks):
    scores = scores_of([(-2, -2)] * missed + [(2, 2)] * (100 - missed), [(-3, -3)])
    assert (scores.miss_rate, scores.breaks_bound(0.1)) == (missed / 100, breaks)


def test_errors_of_calibration_in_different_bins_dont_cancel():
    assert calibration_error(np.array([1, 0, 1, 0]), np.array([0.25, 0.25, 0.75, 0.75])) == 0.25
