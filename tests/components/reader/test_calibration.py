import math

import pytest
import torch

from glve_cedt.components.reader.calibration import thresholds
from glve_cedt.components.reader.validation import ValidationLogits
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


def test_views_that_validation_lacks_borrow_no_thresholds():
    frontal, lateral, both = thresholds(record(lateral=False), FindingSettings())
    assert math.isfinite(frontal[0]) and lateral.isnan().all() and both.isnan().all()


def test_a_finding_that_no_study_has_gets_no_auroc():
    assert record().aurocs() == {"seen": 1, "unseen": pytest.approx(0.5, abs=0.1)}
