"""A reader's description for a site: each finding recalibrated, refitted or given up, by the site's own labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from glve_cedt.components.adaptation.adjustment import (
    LEARNED,
    NO_LABELS,
    NO_NEGATIVES,
    NOT_ASSESSED,
    RECALIBRATED,
    REFITTED,
    Adjustment,
)
from glve_cedt.components.adaptation.heads import refit
from glve_cedt.components.data.records import Study
from glve_cedt.components.data.truth import NO_FINDING, truth_of
from glve_cedt.components.evaluation.bootstrap import numbered
from glve_cedt.components.reader.assessment import Calibration, Rule
from glve_cedt.components.reader.calibration import MIN_POSITIVES, TOO_FEW, Sample, fit_rule
from glve_cedt.components.reader.description import ReaderDescription
from glve_cedt.components.reader.outputs import Outputs
from glve_cedt.components.reader.profile import profiles
from glve_cedt.components.reader.targets import learnable_findings
from glve_cedt.components.reader.training.assembly import known_ages
from glve_cedt.components.reader.view_sets import VIEW_SETS, across_views, having
from glve_cedt.infra.config.settings import FindingSettings
from glve_cedt.infra.steps.context import Artifact

SITE = "the site"
DECIMALS = 9  # so that floating-point error doesn't ask for one positive more


@dataclass(frozen=True)
class Adapted:
    description: ReaderDescription
    adjustments: dict[str, Adjustment]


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
    rules, heads, adjustments = {}, dict(before.heads), {}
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
            rules[finding] = _site_rules(finding, before, outputs, studies, labels, settings)
        action = (REFITTED if is_known else LEARNED) if refitted else RECALIBRATED
        adjustments[finding] = _adjustment(action, list(rules.get(finding, {}).values()), labels, patients, settings)
    after = Calibration(settings.max_miss, rules, settings.present_at, settings.possible_at, heads)
    description = replace(
        parent,
        calibration=after,
        maps={finding: score for finding, score in parent.maps.items() if finding not in heads},
        sides={},  # the site has not checked them
        ages=known_ages(studies) or parent.ages,
        profiles=profiles(
            studies, after.assess(outputs.mean_logits, outputs.present, outputs.features), outputs.features
        ),
    )
    return Adapted(description, adjustments)


def _site_rules(
    finding: str,
    before: Calibration,
    outputs: Outputs,
    studies: Sequence[Study],
    labels: np.ndarray,
    settings: FindingSettings,
) -> dict[str, Rule]:
    """For the sets of views that both the parent and the site have. Without labels, only the probability stays."""
    rules = {}
    for views, prior in before.rules[finding].items():
        if having(outputs.present, views).any():
            logits = before.logits_of(finding, across_views(outputs.mean_logits, VIEW_SETS[views]), outputs.features)
            sample = Sample.of(SITE, studies, logits, labels, outputs.present, views)
            rule = fit_rule([sample], False, settings, prior if prior.slope > 0 else None)
            if rule and (sample.truth == 0).sum() < MIN_POSITIVES:
                rule = None
            reason = NO_LABELS if not len(sample.truth) else NO_NEGATIVES if len(sample.positives) else TOO_FEW
            rules[views] = rule or Rule(SITE, 0, prior.auroc, prior.slope, prior.intercept, not_assessed=reason)
    return rules


def _adjustment(
    action: str, rules: Sequence[Rule], labels: np.ndarray, patients: np.ndarray, settings: FindingSettings
) -> Adjustment:
    positives = len(set(patients[labels == 1]))
    more = max(0, max(MIN_POSITIVES, math.ceil(round(1 / settings.max_miss - 1, DECIMALS))) - positives)
    if usable := [rule for rule in rules if not rule.not_assessed]:
        return Adjustment(action, positives, more, can_deny=any(rule.absent_below is not None for rule in usable))
    if np.isnan(labels).all():
        reason = NO_LABELS
    elif positives < MIN_POSITIVES:
        reason = TOO_FEW
    else:
        reason = max(rules, key=lambda rule: rule.positives).not_assessed if rules else "not clearly learned"
    return Adjustment(NOT_ASSESSED, positives, more, reason)
