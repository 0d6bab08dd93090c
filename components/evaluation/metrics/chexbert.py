"""F1 of CheXbert's labels, in the eight forms that papers print."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from glve_cedt.components.evaluation.metrics.overlap import ReportText
from glve_cedt.components.text.labeller.labels import FINDINGS  # in the order of CheXbert's heads

FIVE = ("cardiomegaly", "edema", "consolidation", "atelectasis", "pleural_effusion")
COLUMNS = {14: list(range(len(FINDINGS))), 5: list(map(FINDINGS.index, FIVE))}
POSITIVE, UNCERTAIN = 1, 3  # the other codes are 0 for not mentioned, and 2 for negative
RULES = {"positive": (POSITIVE, UNCERTAIN), "negative": (POSITIVE,)}  # by what an uncertain label counts as
NAMES = {
    (size, average, rule): f"chexbert_{size}_{average}_f1_uncertain_{rule}"
    for rule, size, average in product(RULES, COLUMNS, ("micro", "macro"))
}


class ChexbertF1:
    """As in the papers, `no_finding` is one of the 14, and a finding that neither side has scores 0."""

    def __init__(self, references: Sequence[ReportText], checkpoint: str) -> None:
        from glve_cedt.components.evaluation.metrics.chexbert_labeller import labeller  # PyTorch is slow to import

        self.labeller = labeller(checkpoint)
        self.truth = self._positives(references)

    def statistics(self, predictions: Sequence[ReportText]) -> np.ndarray:
        """[study, 2 × rule × finding]: the true plus the predicted positives, and then the true positives."""
        predicted = self._positives(predictions)
        return np.hstack([self.truth + predicted, self.truth * predicted]).reshape(len(predictions), -1)

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        counts = totals.reshape(len(totals), 2, len(RULES), -1)
        scores = {}
        for (size, average, rule), name in NAMES.items():
            chosen = counts[:, :, list(RULES).index(rule)][..., COLUMNS[size]]
            if average == "micro":
                chosen = chosen.sum(axis=2, keepdims=True)
            scores[name] = (2 * chosen[:, 1] / np.maximum(chosen[:, 0], 1e-9)).mean(axis=1)
        return scores

    def _positives(self, texts: Sequence[ReportText]) -> np.ndarray:
        """[study, rule, finding]"""
        codes = self.labeller.codes([text.raw for text in texts])
        return np.stack([np.isin(codes, positive) for positive in RULES.values()], axis=1).astype(int)
