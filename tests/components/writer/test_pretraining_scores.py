import pytest

from glve_cedt.components.data.records import Box
from glve_cedt.components.writer.pretraining_scores import ExtractorScores, centred, covers


def test_a_crop_covers_a_box_when_it_holds_half_of_it():
    box = Box("Mass", 0.0, 0.0, 0.4, 0.4)
    assert covers((0.1, 0.0, 1.0, 1.0), box)
    assert not covers((0.3, 0.0, 1.0, 1.0), box)
    assert not covers((0.9, 0.9, 1.0, 1.0), box)


def test_the_control_is_a_centre_crop_of_the_same_size():
    assert centred((0.0, 0.5, 0.4, 0.7)) == pytest.approx((0.3, 0.4, 0.7, 0.6))


def test_an_undefined_auroc_is_left_out_of_the_mean():
    scores = ExtractorScores({"Mass": 0.8, "Hernia": None}, {"Mass": 3, "Hernia": 0}, 0, None, None)
    assert scores.metrics() == {"auroc_mass": 0.8, "auroc_mean": 0.8}
