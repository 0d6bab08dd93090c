"""Each finding's scores on some of the studies."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from glve_cedt.components.data.labels import ABSENT, PRESENT
from glve_cedt.components.evaluation.findings.estimates import Estimate, Estimator
from glve_cedt.components.evaluation.findings.reader_scores import MIN_POSITIVES
from glve_cedt.components.evaluation.findings.table import Readings

SCORES = ("auroc", "average_precision", "sensitivity", "specificity", "false_denial_rate", "calibration_error")


@dataclass(frozen=True)
class FindingEstimates:
    positives: int
    negatives: int
    assessed: int  # of those studies. The others count as neither stated nor denied.
    estimates: dict[str, Estimate]  # those of SCORES that exist

    def to_json(self) -> dict[str, Any]:
        document: dict[str, Any] = {name: getattr(self, name) for name in ("positives", "negatives", "assessed")}
        for name in SCORES:
            one = self.estimates.get(name)
            values = (one.value, one.interval.low, one.interval.high) if one else (None, None, None)
            document.update(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))
        return document


Findings = dict[str, FindingEstimates]


def score_findings(readings: Readings, estimator: Estimator, rows: np.ndarray) -> Findings:
    findings, assessed = {}, readings.assessed
    for column, name in enumerate(readings.findings):
        truth, probabilities = readings.truth[:, column], readings.probabilities[:, column]
        positive, negative, states = rows & (truth == 1), rows & (truth == 0), readings.states[:, column]
        found = (
            *(estimator.ranking(probabilities, positive, negative) or (None, None)),
            estimator.share(states == PRESENT, positive),
            estimator.share(states != PRESENT, negative),
            estimator.share(states == ABSENT, positive),
            estimator.calibration_error(probabilities, truth, rows),
        )
        counts = (int(one.sum()) for one in (positive, negative, (positive | negative) & assessed[:, column]))
        estimates = {score: one for score, one in zip(SCORES, found, strict=True) if one}
        findings[name] = FindingEstimates(next(counts), next(counts), next(counts), estimates)
    return findings


def overall(
    readings: Readings, estimator: Estimator, rows: np.ndarray, findings: Findings, averaged: list[str]
) -> dict[str, Estimate]:
    """Over all findings. The mean AUROC is over those of `averaged` that have enough positives."""
    areas = [findings[name].estimates.get("auroc") for name in averaged if findings[name].positives >= MIN_POSITIVES]
    decided = np.isin(readings.states, (PRESENT, ABSENT))
    found = {
        "mean_auroc": Estimate.mean(list(filter(None, areas))) if any(areas) else None,
        "decided_share": estimator.share(decided.sum(axis=1), rows * readings.assessed.sum(axis=1)),
        "false_alarm_share": estimator.share(readings.states_anything, rows & ~(readings.truth == 1).any(axis=1)),
    }
    return {name: one for name, one in found.items() if one}
