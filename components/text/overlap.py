"""The one implementation of BLEU, ROUGE-L and F1, which training, the editor and scoring share.

The tests hold BLEU and ROUGE-L to pycocoevalcap's values. That library is too slow for a thousand resamples.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

ORDERS = (1, 2, 3, 4)
BLEU_NAMES = tuple(f"bleu_{order}" for order in ORDERS)
ROUGE_BETA = 1.2

Gram = tuple[str, ...]
Occurrence = tuple[Gram, int]  # an n-gram, and how often it came earlier in the same text


def occurrences(words: Sequence[str], order: int) -> list[Occurrence]:
    """Returns the n-grams with their repeats numbered, so that BLEU's clipped count is the size of an intersection."""
    seen: dict[Gram, int] = {}
    numbered = []
    for gram in zip(*(words[start:] for start in range(order)), strict=False):
        seen[gram] = seen.get(gram, -1) + 1
        numbered.append((gram, seen[gram]))
    return numbered


class SubsequenceIndex:
    """Longest common subsequences with several references at once, bit-parallel (Hyyrö, 2004).

    One integer holds a row of the dynamic-programming table of every reference, a bit for each word. A zero bit after
    each reference keeps carries out of the next.
    """

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        self._positions: dict[str, int] = {}
        self._all_words = place = 0
        for words in references:
            for word in words:
                self._positions[word] = self._positions.get(word, 0) | 1 << place
                self._all_words |= 1 << place
                place += 1
            place += 1

    def total_length(self, words: Sequence[str]) -> int:
        """Sums the lengths of the longest common subsequences of `words` with each reference."""
        row = all_words = self._all_words
        for word in words:
            matched = row & self._positions.get(word, 0)
            row = ((row + matched) | (row ^ matched)) & all_words
        return (all_words ^ row).bit_count()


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


def corpus_bleu(predictions: Sequence[str], references: Sequence[str]) -> tuple[float, float, float, float]:
    """Returns BLEU-1 to 4 of text that a `ScoringProtocol` has cleaned. Each prediction has one reference."""
    totals = np.zeros((1, 9))
    for prediction, reference in zip(predictions, references, strict=True):  # one at a time, to keep memory low
        totals += Bleu([ReportText(reference, reference)]).statistics([ReportText(prediction, prediction)])
    bleu_1, bleu_2, bleu_3, bleu_4 = (float(score[0]) for score in Bleu.scores(totals).values())
    return bleu_1, bleu_2, bleu_3, bleu_4


def rouge_l(common: float, written: float, expected: float) -> float:
    """From the lengths of the longest common subsequence, of the prediction, and of the reference."""
    return (1 + ROUGE_BETA**2) * common / (written + ROUGE_BETA**2 * expected) if common else 0.0


def f1_score(true_positives: np.ndarray | float, true_plus_predicted: np.ndarray | float) -> np.ndarray:
    """It is 0 where nothing is true or predicted."""
    return np.divide(2 * true_positives, np.maximum(true_plus_predicted, 1e-9))
