"""What age, sex and projection alone say of each finding. The sick get portable films, which any reader can tell."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.bootstrap import DIGITS, Interval
from glve_cedt.components.evaluation.findings.estimates import Estimate, Estimator
from glve_cedt.components.evaluation.findings.table import Readings
from glve_cedt.components.reader.auroc import auroc

FOLDS = 5
MIN_PATIENTS = 10  # with a finding and without it, for a comparison


@dataclass(frozen=True)
class Blind:
    scores: np.ndarray  # of each study, and NaN where it doesn't count
    auroc: Estimate
    lead: Interval  # the reader's AUROC minus this one

    @property
    def is_beaten(self) -> bool:
        return self.lead.low > 0


def attributes(studies: Sequence[Study]) -> dict[str, np.ndarray]:
    """Those that vary, standardised. An unknown value is the mean."""
    values: dict[str, list[float | None]] = {
        "age": [study.age for study in studies],
        "sex": [{"F": 0, "M": 1}.get(study.sex) for study in studies],
        "projection": [{"PA": 0, "AP": 1}.get(study.projection) for study in studies],
    }
    varying = {name: np.array(one, float) for name, one in values.items() if len(set(one) - {None}) > 1}
    return {name: np.nan_to_num((one - np.nanmean(one)) / np.nanstd(one)) for name, one in varying.items()}


def blind_baselines(readings: Readings, estimator: Estimator, known: dict[str, np.ndarray]) -> dict[str, Blind]:
    """`known` are the studies' `attributes`. Each finding's baseline is the best of a regression and each one alone."""
    baselines = {}
    for column, name in enumerate(readings.findings if known else ()):
        probabilities = readings.probabilities[:, column]
        truth = np.where(np.isnan(probabilities), np.nan, readings.truth[:, column])
        reader = estimator.ranking(probabilities, truth == 1, truth == 0)
        if not reader or reader[0].patients < MIN_PATIENTS:
            continue
        rivals = [
            _regression(known, truth, readings.patients),
            *(sign * one for one in known.values() for sign in (1, -1)),
        ]
        best = rivals[np.argmax([auroc(truth, rival) or 0 for rival in rivals])]
        blind = estimator.ranking(best, truth == 1, truth == 0)
        assert blind
        lead = np.nanpercentile(np.round(reader[0].draws - blind[0].draws, DIGITS), [2.5, 97.5])
        baselines[name] = Blind(np.where(np.isnan(truth), np.nan, best), blind[0], Interval(*lead.tolist()))
    return baselines


def _regression(known: dict[str, np.ndarray], truth: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """Each study's score, by a logistic regression on the other folds' patients. Age may matter at both its ends."""
    from sklearn.linear_model import LogisticRegression

    features = np.column_stack([*known.values(), *([known["age"] ** 2 - 1] if "age" in known else [])])
    scores = np.zeros(len(truth))
    for fold in range(FOLDS):
        own = patients % FOLDS == fold
        others = ~own & ~np.isnan(truth)
        if len(np.unique(truth[others])) > 1:
            # Without the intercept, which is lowest for the fold that has the most positives.
            scores[own] = features[own] @ LogisticRegression().fit(features[others], truth[others]).coef_[0]
    return scores
