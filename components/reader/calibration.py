"""Fitting each finding's probability and thresholds to out-of-fold predictions, and testing the states' bounds.

Platt scaling gives the probability, whose bands are `present` and `possible`. A conformal bound gives the threshold
for `absent`, and a quantile that of the conventional style.
"""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import bdtr, expit, log_expit

from glve_cedt.components.data.records import ABSENT, PRESENT, Study
from glve_cedt.components.data.truth import BROADER_FINDING, truth_of
from glve_cedt.components.reader.assessment import NOT_ASSESSED, POSSIBLE, Calibration, Rule, kinds_of
from glve_cedt.components.reader.logits import VIEW_SETS, across_views, auroc, having, is_above_chance
from glve_cedt.components.reader.targets import rows_by_dataset
from glve_cedt.infra.settings import FindingSettings

if TYPE_CHECKING:
    from glve_cedt.components.reader.ensemble import Outputs

MIN_POSITIVES = 10  # patients, for a finding to be assessed
ENOUGH_POSITIVES = 30  # for a data set with reports to be preferred to a larger one with labels
MIN_RULED_OUT = 0.5  # of the studies without a finding, for denying it to be worth anything
CLEARLY = 0.05  # the p-value below which a band has failed
STRAY_SHARE = 0.05  # of a data set. Fewer studies that have only one view need no bound of their own.
ROUNDING = 1e-9  # allows for floating-point error in a sum of weights
PRIOR_DEVIATIONS = (0.4, 1.5)  # of the slope's logarithm, and of the shift in log-odds, from one site to another
TOO_FEW, NEAR_CHANCE = "too few positives", "not clearly above chance"

ALL_FINDINGS = "all findings"
LEAST_EXCESS = 0.05  # over a bound, for it to count as broken
FAULTS = {
    ABSENT: "true ones are denied",
    PRESENT: "called present are invented",
    POSSIBLE: "called possible are invented",
}


class MissLimit(NamedTuple):
    logit: float  # below which a finding may be called absent
    is_bound: bool  # False if there were too few positives for a bound. The logit is then the lowest positive's.


class Sample(NamedTuple):
    """The studies of one data set that have both a label for one finding and one set of views."""

    dataset: str
    logits: np.ndarray
    truth: np.ndarray
    patients: list[tuple[str, str]]  # of the positives
    lacks_other_views: np.ndarray  # for each study

    @classmethod
    def of(
        cls,
        dataset: str,
        studies: Sequence[Study],
        logits: np.ndarray,
        truth: np.ndarray,
        present: np.ndarray,
        views: str,
    ) -> "Sample":
        """The arrays have a row for each study."""
        rows = np.flatnonzero(having(present, views) & ~np.isnan(truth))
        patients = [studies[row].person for row in rows[truth[rows] == 1]]
        return cls(dataset, logits[rows], truth[rows], patients, (present[rows] == VIEW_SETS[views]).all(axis=1))

    @property
    def positives(self) -> np.ndarray:
        return self.logits[self.truth == 1]

    @property
    def without_other_views(self) -> "Sample":
        """The studies that a rule for one view is used on. A patient who can't stand for a lateral is often sicker."""
        kept = self.lacks_other_views
        patients = list(compress(self.patients, kept[self.truth == 1]))
        return Sample(self.dataset, self.logits[kept], self.truth[kept], patients, kept[kept])

    def miss_limit(self, max_miss: float) -> MissLimit:
        bound = miss_threshold(self.positives, self.patients, max_miss)
        if bound is None:
            return MissLimit(float(self.positives.min(initial=np.inf)), is_bound=False)
        return MissLimit(bound, is_bound=True)


def calibrate(
    studies: Sequence[Study], findings: Sequence[str], outputs: "Outputs", settings: FindingSettings
) -> Calibration:
    truth = truth_of(studies, findings)
    datasets = rows_by_dataset(studies)
    with_reports = {study.dataset for study in studies if study.report}
    logits = {views: across_views(outputs.mean_logits, used) for views, used in VIEW_SETS.items()}

    def sample(dataset: str, column: int, views: str) -> Sample:
        labels = np.full(len(studies), np.nan, truth.dtype)
        labels[datasets[dataset]] = truth[datasets[dataset], column]
        return Sample.of(dataset, studies, logits[views][:, column], labels, outputs.present, views)

    def has_enough_reports(dataset: str, column: int) -> bool:
        return dataset in with_reports and int((truth[datasets[dataset], column] == 1).sum()) >= ENOUGH_POSITIVES

    def preference(dataset: str, column: int) -> tuple[bool, bool, int]:
        labels = truth[datasets[dataset], column]
        return bool((labels == 0).any()), has_enough_reports(dataset, column), int((labels == 1).sum())

    rules: dict[str, dict[str, Rule]] = {finding: {} for finding in findings}
    for column, finding in enumerate(findings):
        ranked = sorted(datasets, key=lambda dataset: preference(dataset, column), reverse=True)
        pooled = not has_enough_reports(ranked[0], column)
        for views in VIEW_SETS:
            if rule := fit_rule([sample(dataset, column, views) for dataset in ranked], pooled, settings):
                rules[finding][views] = rule
    return Calibration(settings.max_miss, rules, settings.present_at, settings.possible_at)


def fit_rule(
    samples: Sequence[Sample], pooled: bool, settings: FindingSettings, prior: Rule | None = None
) -> Rule | None:
    """The probability is fitted to the first sample, or to all if `pooled`. The states must hold on each."""
    main = samples[0]
    area = auroc(main.truth, main.logits)
    if area is None:
        return None
    positives = len(main.positives)
    fitted = samples if pooled else [main]
    logits = np.concatenate([sample.logits for sample in fitted])
    truth = np.concatenate([sample.truth for sample in fitted])
    slope, intercept = shrunk_platt(logits, truth, prior) if prior else platt(logits, truth)
    rule = Rule(main.dataset, positives, area, slope, intercept)
    if len(set(main.patients)) < MIN_POSITIVES:
        return replace(rule, not_assessed=TOO_FEW)
    if not is_above_chance(area, len(set(main.patients)), len(main.truth) - positives):
        return replace(rule, not_assessed=NEAR_CHANCE)
    if settings.rate and kappa(main) >= settings.min_kappa:
        stating = (stating_threshold(sample, settings.rate) for sample in fitted if len(sample.truth))
        rule = replace(rule, conventional_above=max(stating))
    rule = replace(rule, withheld=_failed_bands(rule, samples, settings))
    return _with_denials(rule, samples, settings.max_miss)


def _failed_bands(rule: Rule, samples: Sequence[Sample], settings: FindingSettings) -> tuple[str, ...]:
    """The states whose studies clearly have the finding less often than the band's lowest probability says.

    A data set without any positive doesn't count: reports that say only "lung lesion" never confirm a nodule.
    """

    def fails(least: float, below: float) -> bool:
        for sample in samples:
            probabilities = rule.probabilities(sample.logits)
            truth = sample.truth[(probabilities >= least) & (probabilities < below)]
            if len(sample.positives) and bdtr(int(truth.sum()), len(truth), least) < CLEARLY:
                return True
        return False

    if fails(settings.present_at, np.inf):  # its studies then count as `possible`
        return (PRESENT, POSSIBLE) if fails(settings.possible_at, np.inf) else (PRESENT,)
    return (POSSIBLE,) if fails(settings.possible_at, settings.present_at) else ()


def _with_denials(rule: Rule, samples: Sequence[Sample], max_miss: float) -> Rule:
    """The bound must hold on each data set, and within it on the studies that have no other views than the rule's."""
    of_sets = [sample.miss_limit(max_miss) for sample in samples]
    of_subsets = [sample.without_other_views.miss_limit(max_miss) for sample in samples]
    holds_on = [
        sample.dataset
        for sample, of_set, of_subset in zip(samples, of_sets, of_subsets, strict=True)
        if of_set.is_bound and (of_subset.is_bound or sample.lacks_other_views.mean() < STRAY_SHARE)
    ]
    if not (holds_on and of_sets[0].is_bound):
        return rule
    lowest = min(limit.logit for limit in (*of_sets, *of_subsets))
    main = samples[0]
    if (main.logits[main.truth == 0] < lowest).mean() < MIN_RULED_OUT:
        return rule
    return replace(rule, absent_below=lowest, bound_holds_on=tuple(holds_on))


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


def shrunk_platt(logits: np.ndarray, truth: np.ndarray, prior: Rule) -> tuple[float, float]:
    """The likeliest line under a Gaussian prior around that of `prior`. The fewer the positives, the nearer to it."""
    scaled = prior.slope * logits + prior.intercept
    centre = float(scaled.mean())

    def loss(change: np.ndarray) -> float:
        moved = np.exp(change[0]) * (scaled - centre) + centre + change[1]
        misfit = -(truth * log_expit(moved) + (1 - truth) * log_expit(-moved)).sum()
        return misfit + ((change / PRIOR_DEVIATIONS) ** 2).sum() / 2

    log_factor, shift = minimize(loss, np.zeros(2)).x
    factor = np.exp(log_factor)
    return float(factor * prior.slope), float(factor * (prior.intercept - centre) + centre + shift)


def stating_threshold(sample: Sample, rate: float) -> float:
    """The logit exceeded by `rate` times as many studies as have the finding. It is steadier than the best F1's."""
    return float(np.quantile(sample.logits, max(0, 1 - rate * float(sample.truth.mean()))))


def kappa(sample: Sample) -> float:
    """Cohen's κ at a rate of 1. AUROC would not do: a rare finding can have a good one, and almost no precision."""
    prevalence = sample.truth.mean()
    recall = (sample.positives > stating_threshold(sample, 1)).mean()
    return float((recall - prevalence) / (1 - prevalence))


def miss_threshold(scores: np.ndarray, patients: Sequence[Hashable], max_miss: float) -> float | None:
    """The conformal threshold for the out-of-fold scores of positives, or None if they are too few for any threshold.

    A new patient's positive lies below it with a probability of at most `max_miss`, whatever the scores' distribution,
    if that patient is like these. One patient's studies are alike, so together they count as one.
    """
    studies = Counter(patients)
    order = scores.argsort(kind="stable")
    weights = np.array([1 / studies[patient] for patient in patients])[order]
    missed_below = weights.cumsum() - weights
    allowed = scores[order][missed_below + 1 <= max_miss * (len(studies) + 1) + ROUNDING]
    return float(allowed[-1]) if len(allowed) else None


class BoundTest(NamedTuple):
    """An exact binomial test, in which a patient counts once: with the share of their own cases that are wrong."""

    finding: str  # or ALL_FINDINGS
    state: str
    wrong: float
    patients: int
    bound: float

    @property
    def share(self) -> float:
        return self.wrong / self.patients

    @property
    def p_value(self) -> float:
        if self.share < self.bound + LEAST_EXCESS:
            return 1.0
        return float(bdtr(self.patients - math.floor(self.wrong + ROUNDING), self.patients, 1 - self.bound))

    @property
    def text(self) -> str:
        return f"{self.wrong:.0f} of {self.patients} {FAULTS[self.state]}, and the bound is {self.bound:.0%}"


def bound_tests(
    findings: Sequence[str], truth: np.ndarray, states: np.ndarray, patients: np.ndarray, bounds: Mapping[str, float]
) -> list[BoundTest]:
    """For each state, a test of each finding that is given it, and one of those findings together.

    `truth` and `states` are [studies, findings], and `patients` identifies each study's patient.
    """
    true, patients = truth == 1, np.unique(patients, return_inverse=True)[1]
    # Reports that say only "lung lesion" never confirm a nodule, so they can't show that one was invented.
    can_be_confirmed = true.any(axis=0) | ~np.isin(findings, list(BROADER_FINDING))
    tests = []
    for state, bound in bounds.items():
        given = states == state
        if state == ABSENT:
            cases, faults = true & (states != NOT_ASSESSED) & given.any(axis=0), true & given
        else:
            cases = given & ~np.isnan(truth) & can_be_confirmed
            faults = cases & ~true
        columns = [
            *zip(findings, cases.T, faults.T, strict=True),
            (ALL_FINDINGS, cases.sum(axis=1), faults.sum(axis=1)),
        ]
        for finding, cases_by_study, faults_by_study in columns:
            cases_by_patient = np.bincount(patients, cases_by_study)
            has_cases = cases_by_patient > 0
            if has_cases.any():
                shares_wrong = np.bincount(patients, faults_by_study)[has_cases] / cases_by_patient[has_cases]
                tests.append(BoundTest(finding, state, float(shares_wrong.sum()), len(shares_wrong), bound))
    return tests


def clearly_broken(tests: Sequence[BoundTest]) -> list[BoundTest]:
    """The single findings' tests that fail at 5 %, with Bonferroni's correction among those of one state."""
    single = [test for test in tests if test.finding != ALL_FINDINGS]
    counts = Counter(test.state for test in single)
    return [test for test in single if test.p_value < CLEARLY / counts[test.state]]


def withholding_broken(calibration: Calibration, studies: Sequence[Study], outputs: "Outputs") -> Calibration:
    """The calibration without each state that clearly breaks its bound on one of the studies' data sets."""
    assessed = calibration.assess(outputs.mean_logits, outputs.present, outputs.features)
    truth, patients = truth_of(studies, assessed.findings), np.array([str(study.person) for study in studies])
    rules = dict(calibration.rules)
    for rows in rows_by_dataset(studies).values():
        tests = bound_tests(assessed.findings, truth[rows], assessed.states[rows], patients[rows], calibration.bounds)
        for test in clearly_broken(tests):
            causes = [test.finding] if test.state == ABSENT else [test.finding, *kinds_of(test.finding)]
            for finding in filter(rules.get, causes):
                rules[finding] = {views: rule.without(test.state) for views, rule in rules[finding].items()}
    if rules == calibration.rules:
        return calibration
    return withholding_broken(replace(calibration, rules=rules), studies, outputs)  # `present` has become `possible`
