import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from glve_cedt.components.evaluation.string_metrics import STRING_METRICS
from glve_cedt.components.text.overlap import BLEU_NAMES, ReportText, corpus_bleu


def texts(min_size):
    return st.lists(st.sampled_from("abcd."), min_size=min_size, max_size=80).map(" ".join)


def pycocoevalcaps_scores(predictions, references):
    sides = [{index: [text] for index, text in enumerate(side)} for side in (references, predictions)]
    bleu = dict(zip(BLEU_NAMES, Bleu(4).compute_score(*sides, verbose=0)[0], strict=True))
    return bleu | {"rouge_l": Rouge().compute_score(*sides)[0], "cider": Cider().compute_score(*sides)[0]}


@given(st.lists(st.tuples(texts(0), texts(1)), min_size=2, max_size=6))
def test_statistics_give_pycocoevalcaps_scores(pairs):
    cleaned = list(zip(*pairs, strict=True))
    predictions, references = ([ReportText(text, text) for text in side] for side in cleaned)
    scores = {}
    for name in ("bleu", "rouge", "cider"):
        metric = STRING_METRICS[name](references)
        totals = metric.statistics(predictions).sum(axis=0)[np.newaxis]
        scores |= {name: values[0] for name, values in metric.scores(totals).items()}
    assert scores == pytest.approx(pycocoevalcaps_scores(*cleaned), abs=1e-12, rel=0)
    assert corpus_bleu(*cleaned) == tuple(scores[name] for name in BLEU_NAMES)
