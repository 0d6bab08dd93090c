import numpy as np
import pytest

from glve_cedt.components.data.records import Box, Study
from glve_cedt.components.reader.localisation import mean_boxes, score_maps


def scored(spread, patients=40, peaks=None):
    """Boxes with a side of 0.2, whose centres lie up to `spread` from the middle. The peaks are a little off them."""
    random = np.random.default_rng(0)
    centres = 0.5 + random.uniform(-spread, spread, (40, 2))
    studies = [
        Study(str(at), str(at % patients), "train", boxes=(Box("Effusion", *centre - 0.1, *centre + 0.1),))
        for at, centre in enumerate(centres)
    ]
    peaks = centres + random.normal(0, 0.02, centres.shape) if peaks is None else peaks
    return score_maps(studies, ["pleural_effusion"], peaks[:, None], mean_boxes(studies))


def test_a_map_that_follows_a_moving_finding_wins():
    score = scored(0.3)["pleural_effusion"]
    assert score.wins and score.hits == 1 and score.blind_hits < 0.3 and score.iou > 0.6 > 0.2 > score.blind_iou


def test_an_equally_good_map_of_a_finding_that_stays_put_does_not():
    score = scored(0.01)["pleural_effusion"]
    assert not score.wins and score.hits == score.blind_hits == 1


def test_nor_does_a_map_that_ignores_the_image():
    score = scored(0.3, peaks=np.full((40, 2), 0.5))["pleural_effusion"]
    assert not score.wins and score.iou == pytest.approx(score.blind_iou, abs=0.03)


def test_the_boxes_of_a_few_patients_decide_nothing():
    assert scored(0.3, patients=5) == {}
