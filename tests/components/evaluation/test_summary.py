import pytest

from glve_cedt.components.evaluation.summary import summarise


@pytest.mark.parametrize(
    ("losses", "flagged"),
    [([1.49, 1.68, 2.70], (2,)), ([2.89, 1.5, 2.7], (0, 2)), ([1.49, 1.68], ()), ([0.07, 0.14], ()), ([3.0], ())],
)
def test_a_seed_whose_loss_is_far_above_the_lowest_is_flagged(scored, perfect, losses, flagged):
    by_seed = dict(enumerate(losses))
    summary = summarise(dict.fromkeys(by_seed, scored(perfect, metrics=["bleu"])), 0, by_seed)
    assert summary.outliers == flagged
    assert tuple(seed for seed in by_seed if f"Seed {seed} seems not to have trained" in summary.verdict) == flagged
