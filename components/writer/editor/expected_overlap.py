"""The editor's objective: a text's expected BLEU and ROUGE-L against the unknown true report.

It is fast enough to try thousands of texts for each study.
"""

import math
from collections.abc import Mapping, Sequence

from glve_cedt.components.text.overlap import ORDERS, ROUGE_BETA, Occurrence, SubsequenceIndex, occurrences

WEIGHT_OF_BLEU_1 = 3
SMOOTHING = 0.005  # added to the expected matches, so that one order without any doesn't make the product 0


class ExpectedOverlap:
    def __init__(self, phrases: Mapping[Occurrence, float], references: Sequence[Sequence[str]]) -> None:
        """BLEU uses each phrase's share of the reports. ROUGE-L needs whole texts, and uses the `references`."""
        self.phrases = phrases
        self.count = len(references)
        self.length = sum(map(len, references)) / self.count
        self.subsequences = SubsequenceIndex(references)

    def __call__(self, words: Sequence[str], length: float) -> float:
        """Returns a product of BLEU-1, BLEU-4 and ROUGE-L, as if the true report had `length` words."""
        if len(words) < len(ORDERS):
            return 0.0
        precisions = []
        for order in ORDERS:
            expected_matches = sum(filter(None, map(self.phrases.get, occurrences(words, order))))
            precisions.append((SMOOTHING + expected_matches) / (len(words) - order + 1))
        brevity = math.exp(min(0, 1 - length / len(words)))
        common = self.subsequences.total_length(words) / self.count
        rouge = (1 + ROUGE_BETA**2) * common / (len(words) + ROUGE_BETA**2 * self.length)
        bleu_1 = brevity * precisions[0]
        bleu_4 = brevity * math.prod(precisions) ** (1 / len(ORDERS))
        return bleu_1**WEIGHT_OF_BLEU_1 * bleu_4 * rouge
