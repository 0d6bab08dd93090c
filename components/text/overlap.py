"""BLEU, ROUGE-L's longest common subsequences, and F1. Training, the editor and scoring share them."""

from collections.abc import Sequence

from pycocoevalcap.bleu.bleu import Bleu

ORDERS = (1, 2, 3, 4)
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


def corpus_bleu(predictions: Sequence[str], references: Sequence[str]) -> tuple[float, float, float, float]:
    """Returns BLEU-1 to 4 of text that a `ScoringProtocol` has cleaned. Each prediction has one reference."""
    truths, candidates = {}, {}
    for index, (prediction, reference) in enumerate(zip(predictions, references, strict=True)):
        truths[index], candidates[index] = [reference], [prediction]
    scores, _ = Bleu(4).compute_score(truths, candidates, verbose=0)
    return scores[0], scores[1], scores[2], scores[3]
