import numpy as np
import pytest

from glve_cedt.components.data.records import Box, Study
from glve_cedt.components.reader.assessment import Assessments
from glve_cedt.components.reader.building import known_ages
from glve_cedt.components.reader.localisation import SIDE, ZONE, PlaceScore

ON_THE_IMAGES_LEFT, ON_ITS_RIGHT = 0.3, 0.7


def scored(cases):
    """Each case is a study's report or its box, and where the map's peak is."""
    studies = [
        Study(str(at), str(at), "train", **{"report": told} if isinstance(told, str) else {"boxes": (told,)})
        for at, (told, _) in enumerate(cases)
    ]
    shape = (len(cases), 1)
    assessments = Assessments(
        ("pleural_effusion",), np.full(shape, 0.5), np.full(shape, "possible"), *np.zeros((2, *shape))
    )
    peaks = np.array([[[across, 0.8]] for _, across in cases])
    return SIDE.score(studies, assessments, peaks, np.ones(len(cases), bool))["pleural_effusion"]


RIGHT = [("Small right effusion.", ON_THE_IMAGES_LEFT), (Box("Effusion", 0.6, 0.7, 0.9, 0.9), ON_ITS_RIGHT)]


@pytest.mark.parametrize(
    "wrong", [("Left pleural effusion.", ON_THE_IMAGES_LEFT), ("Bilateral effusions.", ON_ITS_RIGHT)]
)
def test_a_side_is_given_only_if_it_is_right_nine_times_in_ten(wrong):
    assert scored(RIGHT * 9 + [wrong] * 2).is_reliable
    assert not scored(RIGHT * 9 + [wrong] * 3).is_reliable


def test_a_few_patients_or_reports_without_a_side_prove_nothing():
    score = scored(RIGHT * 5 + [("Pleural effusion.", ON_ITS_RIGHT)] * 30)
    assert (score.patients, score.is_reliable) == (10, False)


@pytest.mark.parametrize(
    ("report", "down", "score"),
    [
        ("Clear upper lobes. Bibasilar atelectasis.", 0.7, (1, 1)),
        ("Atelectasis in the right upper lobe. The lower lobes are clear.", 0.2, (1, 1)),
        ("Atelectasis in the right upper lobe.", 0.7, (1, 0)),
        ("Atelectasis in the middle and lower lobes.", 0.7, (1, 0)),
        ("The heart is at the upper limit of normal, with basal atelectasis.", 0.7, (1, 1)),
        ("Basal atelectasis.", 0.45, None),
        ("Atelectasis.", 0.7, None),
    ],
)
def test_a_zone_is_right_only_if_the_findings_sentence_names_no_other(report, down, score):
    stated = Assessments(("atelectasis",), np.full((1, 1), 0.5), np.full((1, 1), "possible"), *np.zeros((2, 1, 1)))
    scores = ZONE.score([Study("1", "1", "train", report=report)], stated, np.array([[[0.3, down]]]), np.ones(1, bool))
    assert scores == ({"atelectasis": PlaceScore(*score)} if score else {})


@pytest.mark.parametrize(
    ("ages", "known"),
    [
        ([*range(20, 90)], (20, 89)),
        ([3, *range(20, 90), *range(20, 90)], (18, 89)),
        ([0.5, 5.9] * 30, (0, 5)),
        ([40] * 9, None),
    ],
)
def test_the_ages_that_a_reader_knows(ages, known):
    assert known_ages([Study(str(at), str(at), "train", age=age) for at, age in enumerate(ages)]) == known
