"""A reader's logits before any calibration: combining those of a study's views, and their AUROC.

Each view is read alone, so either may be missing. Where a study has both, the frontal counts twice.
"""

import math

import numpy as np

VIEW_WEIGHTS = (2, 1)
VIEW_SETS = {"frontal and lateral": (True, True), "frontal": (True, False), "lateral": (False, True)}  # the best first

Z_95 = 1.96


def across_views(logits: np.ndarray, used: np.ndarray | tuple[bool, bool]) -> np.ndarray:
    """[studies, views, findings] to the weighted mean of the views that are used, by all studies or by each."""
    weights = np.multiply(used, VIEW_WEIGHTS)[..., None]
    return (logits * weights).sum(axis=-2) / weights.sum(axis=-2)


def having(present: np.ndarray, view_set: str) -> np.ndarray:
    """Which studies have at least these views."""
    return np.all(present >= np.array(VIEW_SETS[view_set]), axis=1)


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
