"""BLEU, ROUGE-L and CIDEr as statistics for each study.

A system's own scores come from pycocoevalcap (`coco_scores`). Baselines and intervals need a dozen more pairings and a
thousand resamples, for which it is too slow; they use the classes here, which the tests hold to the same values.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache, cached_property
from itertools import chain

import numpy as np
from pycocoevalcap.cider.cider import Cider as CocoCider
from pycocoevalcap.rouge.rouge import Rouge as CocoRouge

from glve_cedt.components.text.bleu import corpus_bleu
from glve_cedt.components.text.overlap import ORDERS, ROUGE_BETA, Gram, Occurrence, SubsequenceIndex, occurrences

BLEU_NAMES = tuple(f"bleu_{order}" for order in ORDERS)
CIDER_SIGMA = 6.0


class ReportText:
    """A report as written and as a protocol cleaned it, with what the metrics derive from it, computed once."""

    def __init__(self, raw: str, cleaned: str) -> None:
        self.raw = raw
        self.cleaned = cleaned
        self.words = cleaned.split()

    @cached_property
    def occurrences(self) -> list[set[Occurrence]]:
        return [set(occurrences(self.words, order)) for order in ORDERS]

    @cached_property
    def repeats(self) -> dict[Gram, int]:
        """The count of each n-gram that occurs more than once."""
        repeated = [(gram, earlier) for order in self.occurrences for gram, earlier in order if earlier]
        return {gram: earlier + 1 for gram, earlier in sorted(repeated)}

    @cached_property
    def subsequences(self) -> SubsequenceIndex:
        return SubsequenceIndex([self.words])


def coco_scores(predicted: Sequence[str], expected: Sequence[str], metrics: Collection[str]) -> dict[str, float]:
    """Score cleaned text. `metrics` may name `bleu`, `rouge` and `cider`."""
    references = {index: [text] for index, text in enumerate(expected)}
    predictions = {index: [text] for index, text in enumerate(predicted)}
    scores: dict[str, float] = {}
    if "bleu" in metrics:
        scores.update(zip(BLEU_NAMES, corpus_bleu(predicted, expected), strict=True))
    if "rouge" in metrics:
        scores["rouge_l"] = float(CocoRouge().compute_score(references, predictions)[0])
    if "cider" in metrics:
        scores["cider"] = float(CocoCider().compute_score(references, predictions)[0])
    return scores


class Bleu:
    def __init__(self, references: Sequence[ReportText]) -> None:
        self.references = references

    def statistics(self, predictions: Sequence[ReportText]) -> np.ndarray:
        """[study, 9]: matched n-grams of each order, written n-grams of each order, the reference's length."""
        rows = []
        for text, reference in zip(predictions, self.references, strict=True):
            orders = zip(text.occurrences, reference.occurrences, strict=True)
            matched = [len(written & expected) for written, expected in orders]
            rows.append([*matched, *map(len, text.occurrences), len(reference.words)])
        return np.array(rows)

    @staticmethod
    def scores(totals: np.ndarray) -> dict[str, np.ndarray]:
        # The small constants are pycocoevalcap's.
        precisions = (totals[:, :4] + 1e-15) / (totals[:, 4:8] + 1e-9)
        brevity = np.exp(np.minimum(0, 1 - (totals[:, 8] + 1e-9) / (totals[:, 4] + 1e-15)))
        means = np.cumprod(precisions, axis=1) ** (1 / np.array(ORDERS))
        return dict(zip(BLEU_NAMES, means.T * brevity, strict=True))


class Rouge:
    def __init__(self, references: Sequence[ReportText]) -> None:
        self.references = references

    def statistics(self, predictions: Sequence[ReportText]) -> np.ndarray:
        return np.array([[rouge_l(*pair), 1] for pair in zip(predictions, self.references, strict=True)])

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        return {"rouge_l": totals[:, 0] / totals[:, 1]}


def rouge_l(prediction: ReportText, reference: ReportText) -> float:
    common = reference.subsequences.total_length(prediction.words)
    if not common:
        return 0.0
    precision, recall = common / len(prediction.words), common / len(reference.words)
    return (1 + ROUGE_BETA**2) * precision * recall / (recall + ROUGE_BETA**2 * precision)


class Cider:
    """Document frequencies come from all the references, and stay the same in every resample."""

    def __init__(self, references: Sequence[ReportText]) -> None:
        self.references = references
        frequency = Counter(chain.from_iterable(order for text in references for order in text.occurrences))
        self.unseen = math.log(len(references)) ** 2
        self.weights = {  # the squared rarity of each n-gram
            gram: math.log(len(references) / count) ** 2 for (gram, earlier), count in frequency.items() if not earlier
        }
        self.norms = cache(self._norms)

    def statistics(self, predictions: Sequence[ReportText]) -> np.ndarray:
        return np.array([[self._similarity(*pair), 1] for pair in zip(predictions, self.references, strict=True)])

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        return {"cider": totals[:, 0] / totals[:, 1]}

    def _similarity(self, prediction: ReportText, reference: ReportText) -> float:
        """An n-gram that the two have m and n times adds min(m, n) × n × its weight: n for each shared occurrence."""
        total = 0.0
        norms = zip(self.norms(prediction), self.norms(reference), strict=True)
        for order, (prediction_norm, reference_norm) in enumerate(norms):
            shared = prediction.occurrences[order] & reference.occurrences[order]
            if product := math.fsum([self.weights[gram] * reference.repeats.get(gram, 1) for gram, _ in shared]):
                total += product / (prediction_norm * reference_norm)
        bigram_gap = len(prediction.occurrences[1]) - len(reference.occurrences[1])
        return 10 * total / len(ORDERS) * math.exp(-(bigram_gap**2) / (2 * CIDER_SIGMA**2))

    def _norms(self, text: ReportText) -> list[float]:
        """The norm of each order's TF-IDF vector. A count n is squared by summing the first n odd numbers."""
        return [
            math.sqrt(math.fsum([(2 * earlier + 1) * self.weights.get(gram, self.unseen) for gram, earlier in order]))
            for order in text.occurrences
        ]
