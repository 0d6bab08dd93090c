import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glve_cedt.components.sweep import Search, TrialResult, Try, parse_tries, ranked, trial_count, verdict
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.settings_loading import load_settings


def searched(*texts, count=None, value=lambda trial: 0.0, is_valid=lambda trial: True):
    tries = parse_tries(texts)
    search = Search(tries, trial_count(tries, count), load_settings("tiny"), maximise=True, is_valid=is_valid)
    trials = []
    for trials_of_round in search.rounds():
        for trial in trials_of_round:
            search.tell(trial, value(trial))
            trials.append(trial)
    return trials


def test_a_grid_is_tried_whole_and_a_sample_of_it_has_no_repeats():
    texts = ("train.epochs=1, 2,3", "Train.Flip=true,false")
    assert [tuple(trial.values()) for trial in searched(*texts)] == [
        (n, flip) for n in "123" for flip in ("true", "false")
    ]
    assert len({tuple(trial.values()) for trial in searched(*texts, count=5)}) == 5


def test_ranges_give_the_same_trials_again_and_stop_when_they_are_exhausted():
    def value(trial):
        return None if trial["train.epochs"] == "3" else float(trial["train.learning_rate"])

    texts = ("train.learning_rate=1e-5:1e-1", "train.epochs=2:9")
    trials = searched(*texts, count=14, value=value)
    assert trials == searched(*texts, count=14, value=value) and len(trials) == 14
    rates = [float(trial["train.learning_rate"]) for trial in trials]
    assert 1e-5 <= min(rates) < 1e-3 < max(rates) <= 1e-1 and all(trial["train.epochs"].isdigit() for trial in trials)
    assert len(searched("train.epochs=1:3", count=10)) == 3


def test_as_many_trials_run_as_were_asked_for_and_each_is_valid():
    grid = ("train.epochs=1,2,3,4", "pretrain.epochs=1,2,3,4")
    assert len({tuple(trial.values()) for trial in searched(*grid, count=14)}) == 14
    trials = searched("transformer.width=64:256", count=14, is_valid=lambda trial: int(*trial.values()) % 8 == 0)
    assert len({width for trial in trials for width in trial.values() if int(width) % 8 == 0}) == 14


@given(st.text("0123456789.,:;e- x", max_size=12))
def test_any_values_are_parsed_or_refused(values):
    try:
        tried = Try.parse(f"train.epochs={values}")
    except InputError as error:
        assert "KEY=A,B,C" in str(error)
    else:
        assert all(value and value in values for value in tried.values)


def test_too_many_trials_are_refused():
    with pytest.raises(InputError, match="1,000 trials"):
        trial_count(
            parse_tries([f"{key}.epochs=1,2,3,4,5,6,7,8,9,10" for key in ("train", "pretrain", "finetune")]), None
        )


def test_the_best_is_clear_only_beyond_the_paired_interval():
    random = np.random.default_rng(0)
    shared = random.normal(0, 0.1, (1, 201))

    def trial(name, lead):
        return TrialResult(name, {"a": name}, shared + lead + np.r_[0, random.normal(0, 0.01, 200)])

    results = [TrialResult("failed", {}, error="NaN"), trial("low", 0), trial("near", 0.095), trial("top", 0.1)]
    assert [result.run_id for result in ranked(results, "bleu_4")] == ["top", "near", "low", "failed"]
    assert "can't be told from the next: 1 of the 2" in verdict(ranked(results, "bleu_4"), "bleu_4")[0]
    assert verdict(ranked(results, "miss_rate"), "miss_rate")[1]
