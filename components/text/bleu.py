"""Corpus BLEU, cheap enough to run after every epoch."""

from collections.abc import Sequence

from pycocoevalcap.bleu.bleu import Bleu


def corpus_bleu(predictions: Sequence[str], references: Sequence[str]) -> tuple[float, float, float, float]:
    """Returns BLEU-1 to 4 of text that a `ScoringProtocol` has cleaned. Each prediction has one reference."""
    truths, candidates = {}, {}
    for index, (prediction, reference) in enumerate(zip(predictions, references, strict=True)):
        truths[index], candidates[index] = [reference], [prediction]
    scores, _ = Bleu(4).compute_score(truths, candidates, verbose=0)
    return scores[0], scores[1], scores[2], scores[3]
