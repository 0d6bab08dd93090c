"""Each finding's probability and thresholds, from what the members made of the studies that they left out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from glve_cedt.components.data.records import Study
from glve_cedt.components.reader import labels
from glve_cedt.components.reader.assessment import Calibration, Rule
from glve_cedt.components.reader.auroc import auroc, is_above_chance
from glve_cedt.components.reader.conformal import miss_threshold
from glve_cedt.components.reader.outputs import Outputs
from glve_cedt.components.reader.view_sets import VIEW_SETS, across_views, having
from glve_cedt.infra.config.settings import FindingSettings

MIN_POSITIVES = 10  # patients, for a finding to be assessed
ENOUGH_POSITIVES = 30  # for a data set with reports to be preferred to a larger one with labels
TOO_FEW, NEAR_CHANCE = "too few positives", "not clearly above chance"


class Sample(NamedTuple):
    """One data set's studies that have a label for a finding, and a set of views."""

    dataset: str
    logits: np.ndarray
    truth: np.ndarray
    patients: list[tuple[str, str]]  # of the positives

    @property
    def positives(self) -> np.ndarray:
        return self.logits[self.truth == 1]


def calibrate(
    studies: Sequence[Study], findings: Sequence[str], outputs: Outputs, settings: FindingSettings
) -> Calibration:
    truth, datasets = labels.truth(studies, findings), labels.rows_by_dataset(studies)
    with_reports = {study.dataset for study in studies if study.report}
    logits = {views: across_views(outputs.mean_logits, used) for views, used in VIEW_SETS.items()}

    def sample(dataset: str, column: int, views: str) -> Sample:
        rows = datasets[dataset]
        rows = rows[having(outputs.present[rows], views) & ~np.isnan(truth[rows, column])]
        patients = [studies[row].person for row in rows[truth[rows, column] == 1]]
        return Sample(dataset, logits[views][rows, column], truth[rows, column], patients)

    def preference(dataset: str, column: int) -> tuple[bool, bool, int]:
        positives, negatives = (int((truth[datasets[dataset], column] == label).sum()) for label in (1, 0))
        return negatives > 0, dataset in with_reports and positives >= ENOUGH_POSITIVES, positives

    rules: dict[str, dict[str, Rule]] = {finding: {} for finding in findings}
    for column, finding in enumerate(findings):
        ranked = sorted(datasets, key=lambda dataset: preference(dataset, column), reverse=True)
        pooled = not preference(ranked[0], column)[1]
        for views in VIEW_SETS:
            if rule := _rule([sample(dataset, column, views) for dataset in ranked], pooled, settings):
                rules[finding][views] = rule
    return Calibration(settings.max_miss, rules)


def _rule(samples: Sequence[Sample], pooled: bool, settings: FindingSettings) -> Rule | None:
    """The first sample sets the probability and `present`, unless they are `pooled` for these. All bear on `absent`."""
    main = samples[0]
    if (area := auroc(main.truth, main.logits)) is None:
        return None
    positives = len(main.positives)
    fitted = samples if pooled else [main]
    line = platt(np.concatenate([one.logits for one in fitted]), np.concatenate([one.truth for one in fitted]))
    rule = Rule(main.dataset, positives, area, *line)
    if len(set(main.patients)) < MIN_POSITIVES:
        return replace(rule, not_assessed=TOO_FEW)
    if not is_above_chance(area, len(set(main.patients)), len(main.truth) - positives):
        return replace(rule, not_assessed=NEAR_CHANCE)
    if settings.rate and kappa(main) >= settings.min_kappa:
        stating = (stating_threshold(one, settings.rate) for one in fitted if len(one.truth))
        rule = replace(rule, present_above=max(stating))
    bounds = {one.dataset: miss_threshold(one.positives, one.patients, settings.max_miss) for one in samples}
    if bounds[main.dataset] is None:
        return rule
    # A set with too few positives for a bound of its own still has none of them called absent.
    limits = (one.positives.min(initial=np.inf) if (bound := bounds[one.dataset]) is None else bound for one in samples)
    holds_on = tuple(dataset for dataset, bound in bounds.items() if bound is not None)
    return replace(rule, absent_below=float(min(limits)), bound_holds_on=holds_on)


def platt(logits: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """The slope and the intercept of Platt's scaling, whose softened targets keep both finite."""
    positives, negatives = int(truth.sum()), int((1 - truth).sum())
    targets = np.where(truth == 1, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    design = np.stack([logits, np.ones(len(logits))], axis=1)

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = design @ line
        losses = -targets * log_expit(scaled) - (1 - targets) * log_expit(-scaled)
        return losses.sum(), (expit(scaled) - targets) @ design

    slope, intercept = minimize(loss, np.array([1.0, 0.0]), jac=True).x
    return float(slope), float(intercept)


def stating_threshold(sample: Sample, rate: float) -> float:
    """The logit above which lie `rate` times as many studies as have the finding: far steadier than the best F1's."""
    return float(np.quantile(sample.logits, max(0, 1 - rate * float(sample.truth.mean()))))


def kappa(sample: Sample) -> float:
    """Cohen's κ at a rate of 1. AUROC would not do: a rare finding can have a good one, and almost no precision."""
    prevalence, recall = sample.truth.mean(), (sample.positives > stating_threshold(sample, 1)).mean()
    return float((recall - prevalence) / (1 - prevalence))
