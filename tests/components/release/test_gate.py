"""The gate's checks, on made-up readers."""

from dataclasses import replace

import numpy as np
import pytest
from fixtures import ward as made_up
from fixtures.ward import assess, conventional, seeded, ward

from glve_cedt.components.data.records import ImageRef, Study
from glve_cedt.components.inference.prediction import reports_by_id
from glve_cedt.components.reader.assessment import Calibration, Rule
from glve_cedt.components.release.gate import SPLIT, Gate
from glve_cedt.infra.settings import EvaluateSettings, GateSettings

SCORING = EvaluateSettings(resamples=100)
NO_BOUNDS = Calibration(max_miss=1, rules={}, present_at=0, possible_at=0)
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


def failed(candidate, studies, champion=None, settings=None, calibration=NO_BOUNDS):
    gate = Gate(studies, settings or GateSettings(), SCORING)
    candidate = gate.answers(candidate, calibration)
    checks = gate.floors(candidate)
    if champion:
        gaps = gate.differences(candidate, gate.answers(champion, calibration))
        checks += [gate.gain(gaps, challenger=1), *gate.losses(gaps)]
    return {check.name for check in checks if not check.passed}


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


def test_one_rule_holds_against_any_champion():
    random = seeded(2)
    labelled = ward(random, 200, split=SPLIT)
    studies, grounded = with_references(labelled), served(random, labelled)
    weak, as_good = (conventional(reports_by_id(side)) for side in (served(random, labelled, 1), grounded))
    perfect = conventional({study.id: study.report for study in studies})
    assert not failed(grounded, studies, weak)
    assert failed(grounded, studies, perfect) == {"clinical_gain", "clinical_loss"}
    assert failed(as_good, studies, perfect) == {"clinical_gain", "clinical_loss", "bleu_4_loss"}
    assert failed(grounded, studies, grounded) == failed(grounded, studies, as_good) == {"clinical_gain"}


def test_a_year_of_equal_challengers_rarely_has_a_winner():
    years = []
    for year in range(20):
        random = seeded([6, year])
        studies = ward(random, 60, most_studies=1, split=SPLIT)
        gate, wins = Gate(studies, GateSettings(), SCORING), []
        for challenger in range(1, 13):
            gaps = gate.differences(*(gate.answers(served(random, studies, 2.5), None) for _ in range(2)))
            wins.append(gate.gain(gaps, challenger).passed)
        years.append(any(wins))
    assert np.mean(years) <= 0.05 and gate.gain(gaps, 52).threshold > 4 > gate.gain(gaps, 1).threshold


def test_one_finding_that_is_always_denied_fails_though_the_pooled_share_is_low():
    random = seeded(7)
    studies = ward(random, 300, most_studies=1, split=SPLIT)
    for row in range(10):
        studies[row] = replace(studies[row], labels=(*studies[row].labels, ("lung_lesion", "present")))
    good = served(random, [replace(study, labels=study.labels[:3]) for study in studies], 5)
    denying = [
        made_up.grounded(said.id, said.probabilities | {"lung_lesion": 0.01}, said.states | {"lung_lesion": "absent"})
        for said in good
    ]
    bounds = Calibration(0.1, {}, present_at=0.5)
    assert not failed(good, studies, calibration=bounds)
    assert failed(denying, studies, calibration=bounds) == {"finding_bounds"}


def test_what_a_candidate_no_longer_assesses_or_denies_is_counted_for_the_views_that_the_studies_have():
    gate = Gate([Study("1", "1", SPLIT, (ImageRef("", "frontal", ""),))], GateSettings(), SCORING)
    rule = Rule("", 50, 0.9, 1, 0, absent_below=-2)
    champion = {name: {"frontal": rule} for name in ("edema", "fracture", "pneumonia")} | {"hernia": {"lateral": rule}}
    candidate = {"edema": {"frontal": rule}, "fracture": {"frontal": rule.without("absent"), "lateral": rule}}
    candidate, champion = (Calibration(0.1, rules) for rules in (candidate, champion))
    lost = gate.lost_findings(candidate, champion)
    assert not lost.passed and "no longer assesses 1 (pneumonia) and can no longer deny 1 (fracture)" in lost.text
    assert gate.lost_findings(champion, candidate).passed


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


def test_better_probabilities_win_at_the_same_f1():
    random = seeded(5)
    studies = ward(random, 150, split=SPLIT)
    good = served(random, studies)
    timid = [replace(one, probabilities={name: p / 10 for name, p in one.probabilities.items()}) for one in good]
    assert not failed(good, studies, timid) and failed(timid, studies, good) == {"clinical_gain"}


def test_a_labelled_finding_outside_the_fourteen_counts():
    studies = [
        Study(str(n), str(n), SPLIT, labels=(("tuberculosis", "present" if n % 2 else "absent"),)) for n in range(60)
    ]
    states = [{"tuberculosis": study.labels[0][1]} for study in studies]
    said = [made_up.grounded(str(n), {"tuberculosis": 0.9 * (n % 2)}, state) for n, state in enumerate(states)]
    assert not failed(said, studies)
