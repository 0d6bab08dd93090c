"""Each view is read alone, so either may be missing. Where a study has both, the frontal counts twice."""

import numpy as np

VIEW_WEIGHTS = (2, 1)
VIEW_SETS = {"frontal and lateral": (True, True), "frontal": (True, False), "lateral": (False, True)}  # the best first


def across_views(logits: np.ndarray, used: np.ndarray | tuple[bool, bool]) -> np.ndarray:
    """[studies, views, findings] to the weighted mean of the views that are used, by all studies or by each."""
    weights = np.multiply(used, VIEW_WEIGHTS)[..., None]
    return (logits * weights).sum(axis=-2) / weights.sum(axis=-2)


def having(present: np.ndarray, view_set: str) -> np.ndarray:
    """Which studies have at least these views."""
    return np.all(present >= np.array(VIEW_SETS[view_set]), axis=1)
