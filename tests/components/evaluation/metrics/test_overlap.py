import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glve_cedt.components.evaluation.string_metrics import Bleu, Cider, ReportText, Rouge, coco_scores


def texts(min_size):
    return st.lists(st.sampled_from("abcd."), min_size=min_size, max_size=80).map(
        lambda words: ReportText("", " ".join(words))
    )


@given(st.lists(st.tuples(texts(0), texts(1)), min_size=2, max_size=6))
def test_statistics_give_pycocoevalcaps_scores(pairs):
    predictions, references = zip(*pairs, strict=True)
    scores = {}
    for metric in (Bleu(references), Rouge(references), Cider(references)):
        totals = metric.statistics(predictions).sum(axis=0)[np.newaxis]
        scores |= {name: values[0] for name, values in metric.scores(totals).items()}
    assert len(scores) == 6
    cleaned = ([text.cleaned for text in side] for side in (predictions, references))
    assert scores == pytest.approx(coco_scores(*cleaned, ["bleu", "rouge", "cider"]), abs=1e-9)
