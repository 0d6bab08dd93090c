"""A reader's description for a site: each finding recalibrated, refitted, kept or given up, by the evidence there.

A finding's head is refitted on the reader's frozen features only where cross-validation shows a clear gain.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from glve_cedt.components.adaptation import (
    KEPT,
    LEARNED,
    NO_LABELS,
    NO_NEGATIVES,
    NOT_ASSESSED,
    RECALIBRATED,
    REFITTED,
    WORSE_HERE,
    Adjustment,
)
from glve_cedt.components.data.cells import ADULT
from glve_cedt.components.data.records import ABSENT, Study
from glve_cedt.components.data.truth import NO_FINDING, truth_of
from glve_cedt.components.evaluation.bootstrap import Estimator, numbered
from glve_cedt.components.reader.assessment import Calibration, Rule, SiteHead
from glve_cedt.components.reader.building import known_ages
from glve_cedt.components.reader.calibration import (
    CLEARLY,
    MIN_POSITIVES,
    TOO_FEW,
    Sample,
    fit_rule,
    withholding_broken,
)
from glve_cedt.components.reader.description import ReaderDescription, compact, nearest_profile, profiles, reader_folder
from glve_cedt.components.reader.ensemble import Outputs
from glve_cedt.components.reader.logits import VIEW_SETS, across_views, auroc, having, standard_error
from glve_cedt.components.reader.targets import learnable_findings
from glve_cedt.infra.settings import FindingSettings
from glve_cedt.infra.steps.folder import Artifact, StepContext
from glve_cedt.infra.storage.descriptions import copy_checked_files
from glve_cedt.infra.storage.files import atomic, copy_folder

SITE, PARENT = "the site", "the parent"
DECIMALS = 9  # so that floating-point error doesn't ask for one positive more
OF_OTHER_AGES = 0.1  # the share of a site's patients from which they are unlike the parent's

FOLDS = 5
INVERSE_PENALTY = 5  # scikit-learn's C, times the number of features, which are standardised
# The nominal chance of a needless refit, over all findings. The true one is a few times it, since folds share studies.
FALSE_REFITS = 0.005
RESAMPLES = 500


@dataclass(frozen=True)
class Adapted:
    description: ReaderDescription
    adjustments: dict[str, Adjustment]
    unlike: str  # why none of the parent's rules was kept, or empty if the site's films are like the parent's


def adapt_description(
    parent: ReaderDescription, read: Artifact, studies: Sequence[Study], settings: FindingSettings
) -> Adapted:
    """`read` has the parent's `Outputs` for the studies. It runs no network."""
    return recalibrated(parent, Outputs.load(read.folder), studies, settings)


def recalibrated(
    parent: ReaderDescription, outputs: Outputs, studies: Sequence[Study], settings: FindingSettings
) -> Adapted:
    before = parent.calibration
    findings = [
        *before.rules,
        *(name for name in learnable_findings(studies) if name not in (*before.rules, NO_FINDING)),
    ]
    truth, patients = truth_of(studies, findings), numbered([study.person for study in studies])
    assessed = before.assess(outputs.mean_logits, outputs.present, outputs.features)
    tried = max(1, int(((truth == 1).sum(axis=0) >= MIN_POSITIVES).sum()))
    unlike = _how_unlike(parent, studies, outputs)
    rules, heads, actions = {}, dict(before.heads), {}
    for column, finding in enumerate(findings):
        labels, is_known = truth[:, column], finding in before.rules
        rows = outputs.present[:, 0] & ~np.isnan(labels)
        chances = assessed.probabilities[rows, assessed.findings.index(finding)] if is_known else None
        refitted = refit(outputs.features[rows], labels[rows], patients[rows], chances, tried)
        if refitted:
            logits = np.zeros(len(studies))
            logits[rows], heads[finding] = refitted.logits, refitted.head
            rule = fit_rule([Sample.of(SITE, studies, logits, labels, outputs.present, "frontal")], False, settings)
            assert rule
            rules[finding] = {"frontal": rule}
        elif is_known:
            rules[finding] = _site_rules(finding, before, outputs, studies, labels, settings, may_keep=not unlike)
        actions[finding] = (REFITTED if is_known else LEARNED) if refitted else RECALIBRATED
    after = Calibration(settings.max_miss, rules, settings.present_at, settings.possible_at, heads)
    after = withholding_broken(after, studies, outputs)
    adjustments = {
        finding: _adjustment(actions[finding], after, finding, outputs.present, labels, patients)
        for finding, labels in zip(findings, truth.T, strict=True)
    }
    of_the_site = known_ages(studies)
    description = replace(
        parent,
        calibration=after,
        maps={finding: score for finding, score in parent.maps.items() if finding not in heads},
        sides={},  # the site has not checked these
        zones={},
        ages=(of_the_site or parent.ages) if unlike else (parent.ages or of_the_site),
        profiles=profiles(
            studies, after.assess(outputs.mean_logits, outputs.present, outputs.features), outputs.features
        ),
    )
    return Adapted(description, adjustments, unlike)


def _how_unlike(parent: ReaderDescription, studies: Sequence[Study], outputs: Outputs) -> str:
    """Empty if the site's patients and films are like those that set the parent's thresholds."""
    youngest, oldest = parent.ages or (ADULT, math.inf)
    outside = [not youngest <= math.floor(study.age) <= oldest for study in studies if study.age is not None]
    if sum(outside) > OF_OTHER_AGES * len(outside):
        return f"{sum(outside)} of its {len(outside)} ages are outside the parent's"
    nearest = nearest_profile(parent.profiles, compact(outputs.features).astype(float))
    if not nearest:
        return "the parent doesn't record what its own films were like"
    if nearest.is_far:
        return f"its films lie {nearest.distance:.1f} standard deviations from those of {nearest.dataset}"
    return ""


def _site_rules(
    finding: str,
    before: Calibration,
    outputs: Outputs,
    studies: Sequence[Study],
    labels: np.ndarray,
    settings: FindingSettings,
    may_keep: bool,
) -> dict[str, Rule]:
    """For the sets of views that both the parent and the site have. The parent's rules fill in what labels can't."""
    fitted, kept, is_worse = {}, {}, False
    for views, prior in before.rules[finding].items():
        if having(outputs.present, views).any():
            logits = before.logits_of(finding, across_views(outputs.mean_logits, VIEW_SETS[views]), outputs.features)
            sample = Sample.of(SITE, studies, logits, labels, outputs.present, views)
            fitted[views] = _fitted(sample, prior, settings)
            if may_keep and not prior.not_assessed:
                kept[views] = prior.without(ABSENT) if settings.max_miss < before.max_miss else prior
                is_worse = is_worse or _ranks_worse(sample, prior, len(before.rules))
    for views, prior in kept.items():
        rule = fitted[views]
        if rule.not_assessed:
            fitted[views] = (
                replace(rule, not_assessed=WORSE_HERE) if is_worse else replace(prior, dataset=PARENT, verified=False)
            )
        elif rule.absent_below is None and prior.absent_below is not None and not is_worse:
            fitted[views] = replace(rule, absent_below=prior.absent_below, verified=False)
    return fitted


def _fitted(sample: Sample, prior: Rule, settings: FindingSettings) -> Rule:
    """By the site's labels alone. Without enough of them it is not assessed, and only the probability stays."""
    rule = fit_rule([sample], False, settings, prior if prior.slope > 0 else None)
    if rule and (sample.truth == 0).sum() >= MIN_POSITIVES:
        return rule
    reason = NO_LABELS if not len(sample.truth) else NO_NEGATIVES if len(sample.positives) else TOO_FEW
    return Rule(SITE, 0, prior.auroc, prior.slope, prior.intercept, not_assessed=reason)


def _ranks_worse(sample: Sample, prior: Rule, findings: int) -> bool:
    """A one-sided test, whose level all the parent's findings share."""
    area = auroc(sample.truth, sample.logits)
    if area is None:
        return False
    error = standard_error(len(set(sample.patients)), int((sample.truth == 0).sum()))
    return prior.auroc - area > NormalDist().inv_cdf(1 - CLEARLY / findings) * error


def _adjustment(
    action: str, after: Calibration, finding: str, present: np.ndarray, labels: np.ndarray, patients: np.ndarray
) -> Adjustment:
    """It tells of the rule that most of the site's studies are assessed by."""
    positives = len(set(patients[labels == 1]))
    more = max(0, max(MIN_POSITIVES, math.ceil(round(1 / after.max_miss - 1, DECIMALS))) - positives)
    rule = next(iter(after.in_use(finding, present)), None) if finding in after.rules else None
    if np.isnan(labels).all():
        lack = NO_LABELS
    elif positives < MIN_POSITIVES:
        lack = TOO_FEW
    else:
        lack = "not clearly shown by the labels"
    if not rule or rule.not_assessed:
        return Adjustment(NOT_ASSESSED, positives, more, rule.not_assessed if rule else lack)
    is_kept = rule.dataset == PARENT
    can_deny = after.can_deny(finding, rule)
    return Adjustment(KEPT if is_kept else action, positives, more, lack if is_kept else "", can_deny, rule.verified)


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


def assemble_adapted(
    parent: Artifact, check: Artifact, description: ReaderDescription, *, context: StepContext
) -> None:
    """The step's output is the model."""
    with atomic(context.output) as folder:
        copy_checked_files(parent.folder, folder)
        reader = reader_folder(folder)
        assert reader
        copy_folder(check.folder, reader)
        description.save(reader)
