"""The area under the ROC curve of each label."""

from collections.abc import Iterable

import numpy as np


def auroc_by_label(names: Iterable[str], truth: np.ndarray, logits: np.ndarray) -> dict[str, float | None]:
    """Both arrays are [items, labels]. A label that all items have, or none, has no AUROC."""
    from sklearn.metrics import roc_auc_score  # slow to import, and the writer's workers never get here

    return {
        name: float(roc_auc_score(actual, predicted)) if 0 < actual.sum() < len(actual) else None
        for name, actual, predicted in zip(names, truth.T, logits.T, strict=True)
    }
