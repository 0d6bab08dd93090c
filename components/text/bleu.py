"""Corpus BLEU, cheap enough to run after every epoch."""

from collections.abc import Sequence

from pycocoevalcap.bleu.bleu import Bleu


def corpus_bleu(predictions: Sequence[str], references: Sequence[str]) -> tuple[float, float, float, float]:
    """BLEU-1 to 4 of text that a `ScoringProtocol` has cleaned, with one reference for each prediction."""
    pairs = dict(enumerate(zip(predictions, references, strict=True)))
    scores, _ = Bleu(4).compute_score(
        {index: [reference] for index, (_, reference) in pairs.items()},
        {index: [prediction] for index, (prediction, _) in pairs.items()},
        verbose=0,
    )
    return scores[0], scores[1], scores[2], scores[3]
