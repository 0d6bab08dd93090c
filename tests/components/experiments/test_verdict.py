import numpy as np
import pytest

from glve_cedt.components.evaluation.bootstrap import Difference, Interval
from glve_cedt.components.experiments.comparing import Verdict
from glve_cedt.components.experiments.systems import System, Training
from glve_cedt.components.inference.prediction import Prediction
from glve_cedt.infra.errors import InputError

AHEAD = Difference(0.5, 0.3, 0.2, Interval(0.1, 0.3), 0.12)
LEVEL = Difference(0.5, 0.5, 0.0, Interval(-0.1, 0.1), -0.08)
GAPS = {"bleu_4": LEVEL, "clinical_micro_f1": AHEAD, "false_denial_rate": AHEAD}


def recipe(*readers, is_recipe=True):
    """With a seed for each of `readers`. Equal numbers are one reader, and 0 is none."""

    def training(seed, reader):
        read = {"features": np.full(4, float(reader)), "states": {"edema": f"state {reader}"}} if reader else {}
        return Training({"a": "Normal."}, {"a": Prediction("a", "model", "conventional", **read)}, seed)

    return System("run", [training(*pair) for pair in enumerate(readers)], is_recipe)


@pytest.mark.parametrize(
    ("a", "b", "winner", "said"),
    [
        (recipe(0, 0, 0), recipe(0, 0), "a", "A is better"),
        (recipe(0, 0, 0), recipe(0), None, "--seeds 0,1,2"),
        (recipe(1, 1, 1), recipe(2, 2, 2), None, "finetune.seed"),
        (recipe(1, 1, 2, 2), recipe(3, 3, 4, 4), "a", "A is better"),
        (recipe(1, 1, 1), recipe(1, 1, 1), None, "By BLEU-4, A - B is +0.0000 (-0.1000 to +0.1000). No winner"),
        (recipe(1, is_recipe=False), recipe(2, is_recipe=False), "a", "A is better"),
    ],
)
def test_a_winner_needs_several_trainings_of_all_that_differs(a, b, winner, said):
    verdict = Verdict.of(a, b, GAPS, None)
    assert verdict.winner == winner and said in verdict.text


def test_the_user_may_name_the_score():
    sides = recipe(0, 0), recipe(0, 0)
    assert Verdict.of(*sides, GAPS, "False-Denial-Rate").winner == "b"
    with pytest.raises(InputError, match="Did you mean bleu_4"):
        Verdict.of(*sides, GAPS, "bleu4")
