"""From a reader's logits to each finding's probability and state."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import numpy as np
from scipy.special import expit

from glve_cedt.components.data.labels import ABSENT, PRESENT
from glve_cedt.components.data.truth import SUBTYPES
from glve_cedt.components.reader.view_sets import VIEW_SETS, across_views, having
from glve_cedt.components.text.labeller.labels import FINDINGS

INDETERMINATE, NOT_ASSESSED = "indeterminate", "not_assessed"
DIGITS = 4


class FindingAssessment(TypedDict):
    probability: float | None
    state: str


Assessment = dict[str, FindingAssessment]  # one study's findings, as users are shown them
Probabilities = dict[str, float | None]
States = dict[str, str]


@dataclass(frozen=True)
class Rule:
    """The calibration of one finding for one set of views. A threshold is a logit, or None if it is never used."""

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
    """The probabilities and states of many studies, as arrays."""

    findings: tuple[str, ...]
    probabilities: np.ndarray  # [studies, findings], and NaN where there is none
    states: np.ndarray

    def by_study(self) -> Iterator[tuple[Probabilities, States]]:
        """Each study's probabilities and states, for all of `assessed_names`."""
        names = assessed_names(self.findings)
        probabilities = np.where(np.isnan(self.probabilities), np.array(None), self.probabilities)
        for chances, states in zip(probabilities.tolist(), self.states.tolist(), strict=True):
            yield (
                dict.fromkeys(names) | dict(zip(self.findings, chances, strict=True)),
                dict.fromkeys(names, NOT_ASSESSED) | dict(zip(self.findings, states, strict=True)),
            )


def as_assessment(probabilities: Probabilities, states: States) -> Assessment:
    return {
        name: FindingAssessment(probability=None if chance is None else round(chance, DIGITS), state=states[name])
        for name, chance in probabilities.items()
    }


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
        for broad in SUBTYPES.keys() & set(findings):  # with a nodule, a lung lesion is not absent
            has_kind = (states[:, np.isin(findings, SUBTYPES[broad])] == PRESENT).any(axis=1)
            states[has_kind & (states[:, findings.index(broad)] == ABSENT), findings.index(broad)] = INDETERMINATE
        return Assessments(findings, probabilities, states)

    def preferred(self, finding: str) -> list[tuple[str, Rule]]:
        """The finding's rules, the best first. A study is assessed by the first rule whose views it has."""
        rules = [(views, self.rules[finding][views]) for views in VIEW_SETS if views in self.rules[finding]]
        return sorted(rules, key=lambda pair: bool(pair[1].not_assessed))

    @property
    def ever_present(self) -> list[str]:
        """The findings that can be called present with some set of views."""
        return [
            name for name, rules in self.rules.items() if any(rule.present_above is not None for rule in rules.values())
        ]

    @property
    def tested_views(self) -> list[str]:
        return [views for views in VIEW_SETS if any(views in rules for rules in self.rules.values())]


def assessed_names(learned: Sequence[str]) -> list[str]:
    """The keys of an assessment: the learned findings, and the scored ones, which are `not_assessed` if unlearned."""
    return sorted({*FINDINGS, *learned} - {"no_finding"})


def with_state(assessment: Assessment, state: str) -> list[str]:
    return [finding for finding, assessed in assessment.items() if assessed["state"] == state]
