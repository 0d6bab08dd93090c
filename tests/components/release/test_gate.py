"""The gate's checks, on made-up readers."""

from dataclasses import replace

import numpy as np
import pytest
from fixtures import ward as made_up
from fixtures.ward import assess, conventional, seeded, ward

from glve_cedt.components.data.records import Study
from glve_cedt.components.inference.prediction import reports_by_id
from glve_cedt.components.release.gate import SPLIT, checks
from glve_cedt.infra.config.settings import EvaluateSettings, GateSettings

SCORING = EvaluateSettings(resamples=100)
ANYTHING_GOES = GateSettings(
    min_present_precision=0,
    min_studies=1,
    min_positives=1,
    min_clinical_f1=0,
    max_false_denials=1,
    max_commonest_share=1,
)


def served(random, studies, strength=4):
    return assess(random, studies, lambda study, has: strength * has)


def failed(candidate, studies, champion=None, settings=None):
    return {
        one.name for one in checks(candidate, champion, studies, settings or GateSettings(), SCORING) if not one.passed
    }


def with_references(studies):
    def report(study):
        return " ".join(f"{'No' * (state == 'absent')} {name.replace('_', ' ')}." for name, state in study.labels)

    return [replace(study, report=report(study), labels=()) for study in studies]


@pytest.mark.parametrize("patients", [4, 14, 100])
def test_a_reader_at_chance_passes_at_most_one_time_in_twenty_even_without_the_floors(patients):
    passes = []
    for trial in range(60):
        random = seeded([patients, trial])
        studies = ward(random, patients, split=SPLIT)
        passes.append(not failed(served(random, studies, strength=0), studies, settings=ANYTHING_GOES))
    assert np.mean(passes) <= 0.05


def test_a_good_reader_passes_on_labels_or_reports_but_not_on_too_few():
    random = seeded(0)
    studies = ward(random, 100, split=SPLIT)
    good = served(random, studies)
    assert not failed(good, studies) and not failed(good, with_references(studies))
    assert failed(good[:14], studies[:14]) == {"enough_studies", "enough_positives", "reads_image", "beats_chance"}


def test_the_floor_and_the_ceiling():
    random = seeded(1)
    studies = ward(random, 600, split=SPLIT)
    weak = served(random, studies, strength=0.8)
    assert failed(weak, studies) == {"false_denials", "present_precision"}
    assert failed(weak, studies, settings=GateSettings(min_clinical_f1=0.5)) - failed(weak, studies) == {"clinical_f1"}


def test_a_grounded_model_replaces_a_conventional_one_unless_it_finds_much_less():
    random = seeded(2)
    labelled = ward(random, 200, split=SPLIT)
    studies, grounded = with_references(labelled), served(random, labelled)
    as_good = conventional(reports_by_id(grounded))
    perfect = conventional({study.id: study.report for study in studies})
    denying = conventional({one.id: one.report.replace(" edema", "No edema") for one in studies})
    assert not failed(grounded, studies, as_good)
    assert failed(grounded, studies, perfect) == {"clinical_loss"}
    assert not failed(served(random, labelled, 2), studies, denying), "whose F1 is higher"
    assert failed(as_good, studies, perfect) == {"clinical_gain", "clinical_loss", "bleu_4_loss"}
    assert failed(grounded, studies, grounded) == {"clinical_gain"}


def test_a_reader_that_is_surer_than_it_is_right_fails():
    random = seeded(3)
    studies = ward(random, 300, split=SPLIT)
    overcalling = assess(random, studies, lambda study, has: 3 * has + 1.5)
    assert failed(overcalling, studies) == {"present_precision"}
    hedging = [
        made_up.grounded(
            one.id,
            one.probabilities,
            {name: state.replace("present", "possible") for name, state in one.states.items()},
        )
        for one in overcalling
    ]
    assert not failed(hedging, studies)
    assert failed(hedging, studies, settings=GateSettings(min_possible_precision=0.7)) == {"possible_precision"}


def test_a_broken_writer_fails_and_a_better_one_on_the_same_reader_wins():
    random = seeded(4)
    labelled = ward(random, 150, split=SPLIT)
    studies, fixed = with_references(labelled), served(random, labelled)

    def as_the_site_writes(prediction):
        words = {"present": "Likely", "absent": "No"}
        said = [
            f"{words[state]} {name.replace('_', ' ')}." for name, state in prediction.states.items() if state in words
        ]
        return replace(prediction, sections=prediction.sections | {"findings": " ".join(said)}, drafted=len(said))

    written = list(map(as_the_site_writes, fixed))
    assert failed([replace(one, drafted=0) for one in fixed], studies) == {"writer_share"}
    assert not failed(written, studies, fixed)
    assert failed(fixed, studies, written) == {"clinical_gain", "bleu_4_loss"}


def test_better_probabilities_win_at_the_same_f1_and_an_adapted_model_must_beat_its_parent():
    random = seeded(5)
    studies = ward(random, 150, split=SPLIT)
    good = served(random, studies)
    timid = [replace(one, probabilities={name: p / 10 for name, p in one.probabilities.items()}) for one in good]
    assert not failed(good, studies, timid) and failed(timid, studies, good) == {"clinical_gain"}
    against_parent = checks(timid, None, studies, GateSettings(), SCORING, is_adapted=True, parent=good)
    assert [one.name for one in against_parent if not one.passed] == ["parent_clinical_gain"]


def test_a_labelled_finding_outside_the_fourteen_counts():
    studies = [
        Study(str(n), str(n), SPLIT, labels=(("tuberculosis", "present" if n % 2 else "absent"),)) for n in range(60)
    ]
    states = [{"tuberculosis": study.labels[0][1]} for study in studies]
    said = [made_up.grounded(str(n), {"tuberculosis": 0.9 * (n % 2)}, state) for n, state in enumerate(states)]
    assert not failed(said, studies)
