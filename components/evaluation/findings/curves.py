"""The points of a finding's ROC curve and reliability plot."""

from typing import NamedTuple

import numpy as np

from glve_cedt.components.evaluation.findings.estimates import calibration_bins

Points = list[tuple[float, float]]
MIN_IN_A_BIN = 5


class Curves(NamedTuple):
    roc: Points  # 1 − specificity, and sensitivity
    blind_roc: Points
    reliability: Points  # a bin's mean probability, and its share of positives
    in_bins: list[int]


def curves_of(truth: np.ndarray, probabilities: np.ndarray, blind: np.ndarray | None) -> Curves:
    known = ~np.isnan(truth + probabilities)
    truth, probabilities = truth[known], probabilities[known]
    bins = calibration_bins(probabilities)
    filled = [bins == number for number, count in enumerate(np.bincount(bins)) if count >= MIN_IN_A_BIN]
    return Curves(
        _roc(truth, probabilities),
        [] if blind is None else _roc(truth, blind[known]),
        [(float(probabilities[rows].mean()), float(truth[rows].mean())) for rows in filled],
        [int(rows.sum()) for rows in filled],
    )


def _roc(truth: np.ndarray, scores: np.ndarray) -> Points:
    from sklearn.metrics import roc_curve

    false_positive_rates, sensitivities, _ = roc_curve(truth, scores)
    return list(zip(false_positive_rates.tolist(), sensitivities.tolist(), strict=True))
