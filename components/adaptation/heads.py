"""Refitting a finding's head on the reader's frozen features, where cross-validation shows a clear gain."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from glve_cedt.components.evaluation.findings.estimates import Estimator
from glve_cedt.components.reader.assessment import SiteHead
from glve_cedt.components.reader.auroc import standard_error
from glve_cedt.components.reader.calibration import MIN_POSITIVES

FOLDS = 5
INVERSE_PENALTY = 5  # scikit-learn's C, times the number of features, which are standardised
# The nominal chance of a needless refit, over all findings. The true one is a few times it, since folds share studies.
FALSE_REFITS = 0.005
RESAMPLES = 500


class Refit(NamedTuple):
    head: SiteHead
    logits: np.ndarray  # out of fold


def refit(
    features: np.ndarray, truth: np.ndarray, patients: np.ndarray, parent: np.ndarray | None, findings: int
) -> Refit | None:
    """None unless the new head clearly beats chance and the `parent`'s probabilities. `findings` are being tried."""
    counts = [len(set(patients[truth == label])) for label in (0, 1)]
    if min(counts) < MIN_POSITIVES:
        return None
    fitted = _cross_validated(features, truth, patients)
    z = NormalDist().inv_cdf(1 - FALSE_REFITS / findings)
    estimator = Estimator(np.unique(patients, return_inverse=True)[1], RESAMPLES)
    new = estimator.ranking(fitted.logits, truth == 1, truth == 0)
    assert new
    if new[0].value - 0.5 <= z * standard_error(*counts):  # Mann and Whitney's test
        return None
    old = None if parent is None else estimator.ranking(parent, truth == 1, truth == 0)
    if old and new[0].value - old[0].value <= z * np.nanstd(new[0].draws - old[0].draws):
        return None
    return fitted


def _cross_validated(features: np.ndarray, truth: np.ndarray, patients: np.ndarray) -> Refit:
    """The head is the mean of the folds' heads, so that its logits have the scale of the out-of-fold ones."""
    from sklearn.linear_model import LogisticRegression  # slow to import
    from sklearn.model_selection import StratifiedGroupKFold

    centre, deviations = features.mean(axis=0, dtype=float), features.std(axis=0, dtype=float)
    scale = deviations + 0.1 * deviations.mean() + 1e-9  # a channel that hardly varies here may do so on the next film
    standardised = (features - centre) / scale
    logits, weights, biases = np.zeros(len(truth)), [], []
    for fitted, left_out in StratifiedGroupKFold(FOLDS, shuffle=True, random_state=0).split(features, truth, patients):
        regression = LogisticRegression(C=INVERSE_PENALTY / features.shape[1], max_iter=1000)
        regression.fit(standardised[fitted], truth[fitted])
        logits[left_out] = regression.decision_function(standardised[left_out])
        weights.append(regression.coef_[0] / scale)
        biases.append(regression.intercept_[0] - weights[-1] @ centre)
    return Refit(SiteHead(tuple(np.mean(weights, axis=0).tolist()), float(np.mean(biases))), logits)
