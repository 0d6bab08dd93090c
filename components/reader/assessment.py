"""From a reader's logits to each finding's probability and state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import numpy as np
from scipy.special import expit

from glve_cedt.components.data.labels import ABSENT, PRESENT
from glve_cedt.components.data.truth import KINDS_OF
from glve_cedt.components.reader.view_sets import VIEW_SETS, across_views, having
from glve_cedt.components.text.labeller.labels import FINDINGS

INDETERMINATE, NOT_ASSESSED = "indeterminate", "not_assessed"
DIGITS = 4


class Verdict(TypedDict):
    probability: float | None
    state: str


Assessment = dict[str, Verdict]  # of one study, by finding
UNKNOWN = Verdict(probability=None, state=NOT_ASSESSED)


@dataclass(frozen=True)
class Rule:
    """For one finding and one set of views. The thresholds are logits, and None where the state is never given."""

    dataset: str  # whose out-of-fold studies set `present_above`, and decide whether it is assessed
    positives: int  # among those
    auroc: float
    slope: float
    intercept: float
    present_above: float | None = None
    absent_below: float | None = None
    bound_holds_on: tuple[str, ...] = ()  # the data sets on which `absent_below` misses at most `max_miss`
    not_assessed: str = ""  # the reason

    def states(self, logits: np.ndarray) -> np.ndarray:
        states = np.full(len(logits), NOT_ASSESSED if self.not_assessed else INDETERMINATE, object)
        if self.absent_below is not None:
            states[logits < self.absent_below] = ABSENT
        if self.present_above is not None:
            states[logits > self.present_above] = PRESENT
        return states


class Assessments(NamedTuple):
    """Of many studies."""

    findings: tuple[str, ...]
    probabilities: np.ndarray  # [studies, findings], and NaN where there is none
    states: np.ndarray

    def each(self) -> list[Assessment]:
        unlearned = dict.fromkeys(assessed_names(self.findings), UNKNOWN)
        return [
            {name: verdict.copy() for name, verdict in unlearned.items()}
            | {
                name: Verdict(probability=None if np.isnan(chance) else round(chance, DIGITS), state=state)
                for name, chance, state in zip(self.findings, chances, states, strict=True)
            }
            for chances, states in zip(self.probabilities.tolist(), self.states.tolist(), strict=True)
        ]

    @property
    def decided_share(self) -> float | None:
        """Of the pairs of a study and an assessed finding."""
        assessed = self.states[self.states != NOT_ASSESSED]
        return float((assessed != INDETERMINATE).mean()) if len(assessed) else None


@dataclass(frozen=True)
class Calibration:
    max_miss: float
    rules: Mapping[str, Mapping[str, Rule]]  # by finding, in the order of the logits, and by set of views

    def assess(self, logits: np.ndarray, present: np.ndarray) -> Assessments:
        """`logits` is [studies, views, findings], and `present` [studies, views]."""
        findings = tuple(self.rules)
        probabilities = np.full((len(logits), len(findings)), np.nan)
        states = np.full(probabilities.shape, NOT_ASSESSED, object)
        combined = {views: across_views(logits, used) for views, used in VIEW_SETS.items()}
        for column, finding in enumerate(findings):
            for views, rule in reversed(self.preferred(finding)):
                rows = having(present, views)
                probabilities[rows, column] = expit(rule.slope * combined[views][rows, column] + rule.intercept)
                states[rows, column] = rule.states(combined[views][rows, column])
        for broad in KINDS_OF.keys() & set(findings):  # with a nodule, a lung lesion is not absent
            has_kind = (states[:, np.isin(findings, KINDS_OF[broad])] == PRESENT).any(axis=1)
            states[has_kind & (states[:, findings.index(broad)] == ABSENT), findings.index(broad)] = INDETERMINATE
        return Assessments(findings, probabilities, states)

    def preferred(self, finding: str) -> list[tuple[str, Rule]]:
        """A study gets the first of these whose views it has."""
        rules = [(views, self.rules[finding][views]) for views in VIEW_SETS if views in self.rules[finding]]
        return sorted(rules, key=lambda pair: bool(pair[1].not_assessed))

    @property
    def ever_present(self) -> list[str]:
        """The other findings are never stated, whatever the views."""
        return [
            name for name, rules in self.rules.items() if any(one.present_above is not None for one in rules.values())
        ]

    @property
    def tested_views(self) -> list[str]:
        return [views for views in VIEW_SETS if any(views in rules for rules in self.rules.values())]


def assessed_names(learned: Sequence[str]) -> list[str]:
    """The keys of an assessment. The scored findings are always there: one that was never learned is said to be so."""
    return sorted({*FINDINGS, *learned} - {"no_finding"})


def with_state(assessment: Assessment, state: str) -> list[str]:
    return [finding for finding, verdict in assessment.items() if verdict["state"] == state]
