"""The area under the ROC curve."""

import math

import numpy as np

Z_95 = 1.96


def auroc(truth: np.ndarray, scores: np.ndarray) -> float | None:
    """Over the items where neither is NaN. None unless some of those are positive, and some negative."""
    known = ~np.isnan(scores)
    positives, negatives = scores[known & (truth == 1)], np.sort(scores[known & (truth == 0)])
    if not (len(positives) and len(negatives)):
        return None
    below = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(below.mean() / 2 / len(negatives))


def is_above_chance(area: float, positives: int, negatives: int) -> bool:
    """By the Mann-Whitney test, which a blind reader passes one time in forty."""
    return area - 0.5 > Z_95 * standard_error(positives, negatives)


def standard_error(positives: int, negatives: int) -> float:
    """Of a blind reader's AUROC. A better reader's is about as large, or smaller."""
    return math.sqrt((positives + negatives + 1) / (12 * positives * negatives))
