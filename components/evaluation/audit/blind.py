"""The blind baseline: each finding predicted from age, sex and projection alone.

Sick patients get portable films, so a reader that only recognises those would have a good AUROC.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.bootstrap import DIGITS, Interval
from glve_cedt.components.evaluation.findings.estimates import MIN_PATIENTS, Estimate
from glve_cedt.components.evaluation.findings.scores import FindingScorer
from glve_cedt.components.reader.auroc import auroc

FOLDS = 5


@dataclass(frozen=True)
class Blind:
    scores: np.ndarray  # of each study, and NaN where it doesn't count
    auroc: Estimate
    lead: Interval  # the reader's AUROC minus this one

    @property
    def is_beaten(self) -> bool:
        return self.lead.low > 0


def attributes(studies: Sequence[Study]) -> dict[str, np.ndarray]:
    """The attributes that vary among the studies, standardised. An unknown value is replaced by the mean."""
    by_name: dict[str, list[float | None]] = {
        "age": [study.age for study in studies],
        "sex": [{"F": 0, "M": 1}.get(study.sex) for study in studies],
        "projection": [{"PA": 0, "AP": 1}.get(study.projection) for study in studies],
    }
    varying = {name: np.array(values, float) for name, values in by_name.items() if len(set(values) - {None}) > 1}
    return {name: np.nan_to_num((values - np.nanmean(values)) / np.nanstd(values)) for name, values in varying.items()}


def blind_baselines(scorer: FindingScorer, known: dict[str, np.ndarray]) -> dict[str, Blind]:
    """`known` are the studies' `attributes`. A finding's baseline is their regression, or any one that is better."""
    if not known:
        return {}
    table, baselines = scorer.table, {}
    for name, column in table.scored.items():
        probabilities = table.probabilities[:, column]
        truth = np.where(np.isnan(probabilities), np.nan, table.truth[:, column])
        reader = scorer.estimator.ranking(probabilities, truth == 1, truth == 0)
        if not reader or reader[0].patients < MIN_PATIENTS or not scorer.assessed[:, column].any():
            continue
        single_attributes = [sign * values for values in known.values() for sign in (1, -1)]
        rivals = [_regression(known, truth, table.patients), *single_attributes]
        best = rivals[np.argmax([auroc(truth, rival) or 0 for rival in rivals])]
        blind = scorer.estimator.ranking(best, truth == 1, truth == 0)
        assert blind
        lead = np.nanpercentile(np.round(reader[0].draws - blind[0].draws, DIGITS), [2.5, 97.5])
        baselines[name] = Blind(np.where(np.isnan(truth), np.nan, best), blind[0], Interval(*lead.tolist()))
    return baselines


def _regression(known: dict[str, np.ndarray], truth: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """Each study's score, by a logistic regression on the other folds' patients. Age may matter at both its ends."""
    from sklearn.linear_model import LogisticRegression

    columns = list(known.values())
    if "age" in known:
        columns.append(known["age"] ** 2 - 1)
    features = np.column_stack(columns)
    scores = np.zeros(len(truth))
    for fold in range(FOLDS):
        in_fold = patients % FOLDS == fold
        others = ~in_fold & ~np.isnan(truth)
        if len(np.unique(truth[others])) > 1:
            # Without the intercept, which is lowest for the fold that has the most positives.
            scores[in_fold] = features[in_fold] @ LogisticRegression().fit(features[others], truth[others]).coef_[0]
    return scores
