from dataclasses import replace
from types import SimpleNamespace

import pytest

from glve_cedt.components.evaluation.summary import summarise
from glve_cedt.components.reporting.paper import BesideThePaper

IU = {"dataset": "iu-xray", "published_split": True, "synthetic": False}


@pytest.fixture(scope="module")
def evaluation(scored, flawed):
    return replace(scored(flawed), n=590)


def test_the_papers_row_stands_beside_the_best_seed_and_the_mean(evaluation):
    worse = replace(evaluation, metrics=evaluation.metrics | {"bleu_4": 0})
    paper = BesideThePaper.of("guided", "findings", SimpleNamespace(**IU), evaluation)
    header, rows = paper.with_mean(summarise({0: worse, 1: evaluation}, 1)).table
    bleu = evaluation.metrics["bleu_4"]
    assert header[1:] == ["published", "seed 1", "mean of 2", "one fixed report"]
    assert rows[3][:4] == ["BLEU-4", "0.1603", f"{bleu:.4f}", f"{bleu / 2:.4f}"] and rows[4][2] == "n/a"
    assert BesideThePaper.of("r2gen", "findings", SimpleNamespace(**IU), evaluation).scores["bleu_4"] == 0.1662


@pytest.mark.parametrize(
    ("section", "data", "scored_on"),
    [
        ("impression", {}, {}),
        ("findings", {"dataset": "mimic-cxr"}, {}),
        ("findings", {"published_split": False}, {}),
        ("findings", {}, {"split": "val"}),
        ("findings", {}, {"protocol": "full"}),
        ("findings", {}, {"n": 300}),
    ],
)
def test_nothing_else_compares(evaluation, section, data, scored_on):
    assert not BesideThePaper.of("guided", section, SimpleNamespace(**IU | data), replace(evaluation, **scored_on))
