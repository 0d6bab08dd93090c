"""The gate's checks, on made-up readers."""

from dataclasses import replace

import numpy as np
import pytest
from fixtures.ward import assess, conventional, seeded, ward

from glve_cedt.components.inference.prediction import reports_by_id
from glve_cedt.components.release.gate import SPLIT, checks
from glve_cedt.infra.config.settings import EvaluateSettings, GateSettings

SCORING = EvaluateSettings(resamples=100)
ANYTHING_GOES = GateSettings(
    min_studies=1, min_positives=1, min_clinical_f1=0, max_false_denials=1, max_commonest_share=1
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
    assert failed(weak, studies) == {"false_denials"}
    assert failed(weak, studies, settings=GateSettings(max_false_denials=1, min_clinical_f1=0.5)) == {"clinical_f1"}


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
