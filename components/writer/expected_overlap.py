"""How well a text would score against a report yet to be seen, quickly enough to try thousands of texts."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

# As in `evaluation.overlap`, whose libraries a served model should not need.
ORDERS = (1, 2, 3, 4)
ROUGE_BETA = 1.2
WEIGHT_OF_BLEU_1 = 3
MIN_SHARE = 0.005

Phrase = tuple[tuple[str, ...], int]  # an n-gram, and how often it came before: BLEU's clipping is then a look-up


def common_phrases(reports: Sequence[Sequence[str]], min_count: int) -> dict[Phrase, float]:
    """Each with the share of the reports that have it."""
    counts = Counter(phrase for words in reports for order in ORDERS for phrase in _phrases(words, order))
    least = max(min_count, MIN_SHARE * len(reports))
    return {phrase: count / len(reports) for phrase, count in counts.items() if count >= least}


class ExpectedOverlap:
    def __init__(self, phrases: Mapping[Phrase, float], references: Sequence[Sequence[str]]) -> None:
        """BLEU goes by the `phrases`, and ROUGE-L, which needs whole texts, by the `references`."""
        self.phrases = phrases
        self.count = len(references)
        self.length = sum(map(len, references)) / self.count
        # All the references in one integer, a bit for each word. The zero after each stops carries into the next.
        self.positions: Counter[str] = Counter()
        self.everywhere = place = 0
        for words in references:
            for word in words:
                self.positions[word] |= 1 << place
                self.everywhere |= 1 << place
                place += 1
            place += 1

    def __call__(self, words: Sequence[str], length: float) -> float:
        """A product of BLEU-1, BLEU-4 and ROUGE-L, as if the true report had `length` words."""
        if len(words) < len(ORDERS):
            return 0.0
        precisions = [
            (MIN_SHARE + sum(filter(None, map(self.phrases.get, _phrases(words, order))))) / (len(words) - order + 1)
            for order in ORDERS
        ]
        brevity = math.exp(min(0, 1 - length / len(words)))
        rouge = (1 + ROUGE_BETA**2) * self.common(words) / (len(words) + ROUGE_BETA**2 * self.length)
        bleu_1, bleu_4 = brevity * precisions[0], brevity * math.prod(precisions) ** (1 / len(ORDERS))
        return bleu_1**WEIGHT_OF_BLEU_1 * bleu_4 * rouge

    def common(self, words: Sequence[str]) -> float:
        """The mean length of the longest common subsequence, as in `overlap.rouge_l`."""
        row = self.everywhere
        for word in words:
            matched = row & self.positions[word]
            row = ((row + matched) | (row ^ matched)) & self.everywhere
        return (self.everywhere ^ row).bit_count() / self.count


def _phrases(words: Sequence[str], order: int) -> Iterator[Phrase]:
    seen: dict[tuple[str, ...], int] = {}
    for gram in zip(*(words[start:] for start in range(order)), strict=False):
        before = seen[gram] = seen.get(gram, -1) + 1
        yield gram, before
