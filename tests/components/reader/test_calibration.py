import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from glve_cedt.components.reader.calibration import thresholds
from glve_cedt.components.reader.validation import ValidationLogits, auroc
from glve_cedt.infra.config.settings import FindingSettings

STUDIES = 100


def record(lateral=True):
    """The frontal view tells the first finding, nothing tells the second, and no study has the third."""
    random = torch.Generator().manual_seed(0)
    truth = torch.zeros(STUDIES, 3)
    truth[:20, :2] = 1
    logits = torch.rand(STUDIES, 2, 3, generator=random)
    logits[:20, 0, 0] += 5
    present = torch.tensor([[True, lateral]] * STUDIES)
    return ValidationLogits(dict.fromkeys(["seen", "unseen", "absent"], 0.2), logits, present, truth)


@pytest.mark.parametrize("rate", [0, 0.5, 1, 2])
def test_the_rate_sets_how_many_studies_get_a_finding(rate):
    frontal_alone = thresholds(record(), FindingSettings(rate=rate))[0]
    assert (record().logits[:, 0, 0] > frontal_alone[0]).sum() == 20 * rate


def test_a_finding_is_never_stated_from_views_that_dont_show_it():
    stated = thresholds(record(), FindingSettings()).isfinite()
    assert stated.tolist() == [[True, False, False], [False, False, False], [True, False, False]]


def test_views_that_validation_lacks_take_the_thresholds_of_those_it_has():
    frontal, _, both = thresholds(record(lateral=False), FindingSettings())
    assert math.isfinite(both[0]) and both.equal(frontal)


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans()), min_size=1, max_size=12))
def test_auroc_is_scikit_learns_with_ties_too(pairs):
    logits, truth = torch.tensor(pairs, dtype=torch.float).split(1, dim=1)
    expected = roc_auc_score(truth, logits) if len(truth.unique()) == 2 else math.nan
    assert auroc(logits, truth).item() == pytest.approx(expected, nan_ok=True)
