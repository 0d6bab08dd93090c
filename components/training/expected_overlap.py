"""How well a text would score against many reports at once, quickly enough to try thousands of texts."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from glve_cedt.components.evaluation.overlap import ORDERS, ROUGE_BETA

ORDERED = 256  # the references that ROUGE-L goes by: its cost grows with their number, and BLEU's doesn't
WEIGHT_OF_BLEU_1 = 3


class ExpectedOverlap:
    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        self.count = len(references)
        self.length = sum(map(len, references)) / self.count
        self.ordered = references[:ORDERED]
        self.holders = [Counter(gram for words in references for gram in _grams(words, order)) for order in ORDERS]
        # All the references in one integer, a bit for each word. The zero after each stops carries into the next.
        self.positions: Counter[str] = Counter()
        self.everywhere = place = 0
        for words in self.ordered:
            for word in words:
                self.positions[word] |= 1 << place
                self.everywhere |= 1 << place
                place += 1
            place += 1

    def __call__(self, words: Sequence[str], length: float) -> float:
        """The product of BLEU-1, BLEU-4 and ROUGE-L, as if the true report had `length` words."""
        if len(words) < len(ORDERS):
            return 0.0
        precisions = [
            (1 + sum(filter(None, map(holders.get, _grams(words, order))))) / self.count / (len(words) - order + 1)
            for order, holders in zip(ORDERS, self.holders, strict=True)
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
        return (self.everywhere ^ row).bit_count() / len(self.ordered)


def _grams(words: Sequence[str], order: int) -> Iterator[tuple[tuple[str, ...], int]]:
    """Each n-gram with the number of times that it came before, so that BLEU's clipping is a look-up."""
    seen: dict[tuple[str, ...], int] = {}
    for gram in zip(*(words[start:] for start in range(order)), strict=False):
        before = seen[gram] = seen.get(gram, -1) + 1
        yield gram, before
