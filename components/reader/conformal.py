"""The threshold below which a finding may be called absent: conformal risk control (Angelopoulos et al., 2024)."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

ROUNDING = 1e-9


def miss_threshold(scores: np.ndarray, patients: Sequence[Hashable], max_miss: float) -> float | None:
    """From the scores of positives that the reader never trained on. None if they are too few for any threshold.

    A new patient's positive lies below it with a probability of at most `max_miss`, whatever the scores' distribution,
    if that patient is like these. One patient's studies are alike, so together they count as one.
    """
    studies = Counter(patients)
    order = scores.argsort(kind="stable")
    weights = np.array([1 / studies[patient] for patient in patients])[order]
    missed_below = weights.cumsum() - weights
    allowed = scores[order][missed_below + 1 <= max_miss * (len(studies) + 1) + ROUNDING]
    return float(allowed[-1]) if len(allowed) else None
