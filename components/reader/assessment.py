"""From a reader's logits to each finding's probability and state. The states of related findings are made to agree."""

from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple, TypedDict

import numpy as np
from scipy.special import expit

from glve_cedt.components.data.records import ABSENT, PRESENT
from glve_cedt.components.data.truth import BROADER_FINDING, SUBTYPES
from glve_cedt.components.reader.logits import VIEW_SETS, across_views, having
from glve_cedt.components.text.finding_names import NEVER_DENIED, PARTS
from glve_cedt.components.text.labeller.anatomy import RULED_OUT_BY, ruled_out
from glve_cedt.components.text.labeller.labels import FINDINGS

POSSIBLE, INDETERMINATE, NOT_ASSESSED = "possible", "indeterminate", "not_assessed"
STATED = (PRESENT, POSSIBLE)
# A finding is not absent beside one of these, since that would read as a contradiction.
AT_ODDS_WITH = {
    "consolidation": ("pneumonia",),
    "edema": ("vessels",),
    "enlarged_cardiomediastinum": ("cardiomegaly",),
    "lung_lesion": ("granuloma",),
    "lung_opacity": SUBTYPES["lung_opacity"],
    "pleural_effusion": ("blunted_angle",),
}

DIGITS = 4
Probabilities = dict[str, float | None]
States = dict[str, str]


def kinds_of(broad: str) -> list[str]:
    return [kind for kind, broader in BROADER_FINDING.items() if broader == broad]


def make_agree(findings: Sequence[str], states: np.ndarray, *others: np.ndarray) -> None:
    """Changes the arrays, [studies, findings]. `findings` must have the broader finding of each kind that it has.

    A finding that takes the state of one of its kinds takes that kind's values in the `others` too.
    """
    for kind in sorted(BROADER_FINDING.keys() & set(findings)):  # a lung lesion is as certain as a nodule, or more so
        narrow, broad = findings.index(kind), findings.index(BROADER_FINDING[kind])
        is_surer = (states[:, narrow] == PRESENT) & (states[:, broad] != PRESENT)
        is_surer |= (states[:, narrow] == POSSIBLE) & ~np.isin(states[:, broad], STATED)
        for values in (states, *others):
            values[is_surer, broad] = values[is_surer, narrow]
    for finding, at_odds in AT_ODDS_WITH.items():
        if finding in findings:
            column = findings.index(finding)
            is_contradicted = np.isin(states[:, np.isin(findings, at_odds)], STATED).any(axis=1)
            states[is_contradicted & (states[:, column] == ABSENT), column] = INDETERMINATE
    states[:] = as_reported(findings, states)


def as_reported(
    findings: Sequence[str], states: np.ndarray, absent: str | int = ABSENT, undecided: str | int = INDETERMINATE
) -> np.ndarray:
    """The states, with `absent` only where a report can deny it.

    Where states are stored as numbers, `absent` and `undecided` are the numbers of those two states.
    """
    is_absent = states == absent
    return np.where(is_absent & ~denied_in_reports(findings, is_absent), undecided, states)


def denied_in_reports(findings: Sequence[str], is_absent: np.ndarray) -> np.ndarray:
    """Of a mask [studies, findings], the part that reports can deny. Only that part has the state `absent`.

    A denial is heard for more than it names: "no opacity" rules out a pneumonia, and "no mass" a nodule. So a finding
    is denied only together with all that its denial covers.
    """
    denied = is_absent & ~np.isin(findings, list(NEVER_DENIED))
    columns = {finding: column for column, finding in enumerate(findings)}
    # A kind comes after its broader finding, and that after the findings that it covers.
    for finding in sorted(findings, key=lambda name: (name in BROADER_FINDING, name in RULED_OUT_BY)):
        related = columns.keys() & {*kinds_of(finding), BROADER_FINDING.get(finding, finding)}
        for other in related | (ruled_out([finding]) - PARTS):
            denied[:, columns[finding]] &= denied[:, columns[other]] if other in columns else False
    return denied


class FindingAssessment(TypedDict):
    probability: float | None
    state: str
    verified: bool


Assessment = dict[str, FindingAssessment]  # one study's findings, as users are shown them


@dataclass(frozen=True)
class Rule:
    """The calibration of one finding for one set of views. A threshold is a logit, or None if it is never used."""

    dataset: str  # whose out-of-fold studies set the probability, and decide whether it is assessed
    positives: int  # among those
    auroc: float
    slope: float
    intercept: float
    conventional_above: float | None = None  # the conventional style states it above this
    absent_below: float | None = None
    bound_holds_on: tuple[str, ...] = ()  # the data sets on which `absent_below` misses at most `max_miss`
    not_assessed: str = ""  # the reason
    withheld: tuple[str, ...] = ()  # of `present` and `possible`, those that were clearly wrong too often
    verified: bool = True  # False where an adapted model keeps its parent's rule, or its threshold for `absent`

    def without(self, state: str) -> "Rule":
        """The rule that never gives this state."""
        if state == ABSENT:
            return replace(self, absent_below=None, bound_holds_on=())
        return replace(self, withheld=tuple(dict.fromkeys([*self.withheld, state])))

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return expit(self.slope * logits + self.intercept)

    def states(self, logits: np.ndarray, bands: Mapping[str, float]) -> np.ndarray:
        """`bands` has the probability from which each stated state holds, the lowest first."""
        if self.not_assessed:
            return np.full(len(logits), NOT_ASSESSED, object)
        states = np.full(len(logits), INDETERMINATE, object)
        if self.absent_below is not None:
            states[logits < self.absent_below] = ABSENT
        for state, least in bands.items():
            in_band = self.probabilities(logits) >= least
            if state in self.withheld:
                in_band &= states == ABSENT
            states[in_band] = INDETERMINATE if state in self.withheld else state
        return states


@dataclass(frozen=True)
class SiteHead:
    """A linear classifier on the features of a frontal image. It stands in for the members' logit of one finding."""

    weights: tuple[float, ...]
    bias: float

    def logits(self, features: np.ndarray) -> np.ndarray:
        return features @ np.array(self.weights) + self.bias


class Assessments(NamedTuple):
    """The probabilities and states of many studies, as arrays."""

    findings: tuple[str, ...]
    probabilities: np.ndarray  # [studies, findings], and NaN where there is none
    states: np.ndarray
    conventional: np.ndarray  # true where the conventional style's own threshold is passed
    unverified: np.ndarray  # true where the state comes from a rule that the site has not verified

    def without(self, unread: np.ndarray) -> "Assessments":
        """Nothing is stated or denied of the `unread` studies. Their probabilities stay, for audits."""
        rows = unread[:, None]
        states = np.where(rows, NOT_ASSESSED, self.states)
        return self._replace(states=states, conventional=self.conventional & ~rows, unverified=self.unverified & ~rows)

    def conventional_findings(self, study: int) -> frozenset[str]:
        return frozenset(compress(self.findings, self.conventional[study]))

    def by_study(self) -> Iterator[tuple[Probabilities, States]]:
        """Each study's probabilities and states, for all of `assessed_names`."""
        names = assessed_names(self.findings)
        probabilities = np.where(np.isnan(self.probabilities), np.array(None), self.probabilities)
        for chances, states in zip(probabilities.tolist(), self.states.tolist(), strict=True):
            yield (
                dict.fromkeys(names) | dict(zip(self.findings, chances, strict=True)),
                dict.fromkeys(names, NOT_ASSESSED) | dict(zip(self.findings, states, strict=True)),
            )


def as_assessment(probabilities: Probabilities, states: States, unverified: Collection[str] = ()) -> Assessment:
    return {
        name: FindingAssessment(
            probability=None if chance is None else round(chance, DIGITS),
            state=states[name],
            verified=name not in unverified,
        )
        for name, chance in probabilities.items()
    }


class Abilities(NamedTuple):
    assessed: Set[str] = frozenset()
    deniable: Set[str] = frozenset()

    def lacking_in(self, other: "Abilities") -> "Abilities":
        """A finding that the `other` doesn't assess is not named again as one that it can't deny."""
        unassessed = self.assessed - other.assessed
        return Abilities(unassessed, self.deniable - other.deniable - unassessed)


@dataclass(frozen=True)
class Calibration:
    max_miss: float
    rules: Mapping[str, Mapping[str, Rule]]  # by finding, in the order of the logits, and by set of views
    present_at: float = 0.75
    possible_at: float = 0.25
    heads: Mapping[str, SiteHead] = field(default_factory=dict)  # a finding that only a head knows is last in `rules`

    @property
    def bands(self) -> dict[str, float]:
        return {POSSIBLE: self.possible_at, PRESENT: self.present_at}

    @property
    def bounds(self) -> dict[str, float]:
        """The largest share of the positives that may be `absent`, and of each stated state that may be wrong."""
        return {ABSENT: self.max_miss, PRESENT: 1 - self.present_at, POSSIBLE: 1 - self.possible_at}

    def logits_of(self, finding: str, members: np.ndarray, features: np.ndarray | None) -> np.ndarray:
        """`members` are their logits for one set of views, [studies, findings]."""
        if finding not in self.heads:
            return members[:, list(self.rules).index(finding)]
        assert features is not None
        return self.heads[finding].logits(features)

    def assess(self, logits: np.ndarray, present: np.ndarray, features: np.ndarray | None = None) -> Assessments:
        """`logits` is [studies, views, findings], and `present` [studies, views]. Unlearned findings come last."""
        findings = tuple(dict.fromkeys([*self.rules, *assessed_names(tuple(self.rules))]))
        probabilities = np.full((len(logits), len(findings)), np.nan)
        states = np.full(probabilities.shape, NOT_ASSESSED, object)
        conventional, unverified = np.zeros((2, *probabilities.shape), bool)
        combined = {views: across_views(logits, used) for views, used in VIEW_SETS.items()}
        for column, finding in enumerate(self.rules):
            for views, rule in reversed(self.preferred(finding)):
                rows = having(present, views)
                of_rows = self.logits_of(finding, combined[views], features)[rows]
                probabilities[rows, column] = rule.probabilities(of_rows)
                states[rows, column] = rule.states(of_rows, self.bands)
                conventional[rows, column] = rule.conventional_above is not None and of_rows > rule.conventional_above
                unverified[rows, column] = not rule.verified
        make_agree(findings, states, probabilities, unverified)
        return Assessments(findings, probabilities, states, conventional & (states != ABSENT), unverified)

    def preferred(self, finding: str) -> list[tuple[str, Rule]]:
        """The finding's rules, the best first. A study is assessed by the first rule whose views it has."""
        rules = [(views, self.rules[finding][views]) for views in VIEW_SETS if views in self.rules[finding]]
        return sorted(rules, key=lambda pair: bool(pair[1].not_assessed))

    def in_use(self, finding: str, present: np.ndarray) -> list[Rule]:
        """The finding's rules that assess some of the studies with these views, the most used first."""
        is_left, used = np.ones(len(present), bool), []
        for views, rule in self.preferred(finding):
            used.append((int((is_left & having(present, views)).sum()), rule))
            is_left &= ~having(present, views)
        return [rule for count, rule in sorted(used, key=lambda pair: -pair[0]) if count]

    def can_deny(self, finding: str, rule: Rule) -> bool:
        return rule.absent_below is not None and finding in self._ever_denied

    @cached_property
    def _ever_denied(self) -> set[str]:
        names = assessed_names(tuple(self.rules))
        thresholds = [[rule.absent_below for rule in self.rules.get(name, {}).values()] for name in names]
        may_be_absent = np.array([[any(logit is not None for logit in logits) for logits in thresholds]])
        return set(compress(names, denied_in_reports(names, may_be_absent)[0]))

    def abilities(self, present: np.ndarray) -> Abilities:
        """For studies with these views."""
        rules = [(name, rule) for name in self.rules for rule in self.in_use(name, present) if not rule.not_assessed]
        return Abilities({name for name, _ in rules}, {name for name, rule in rules if self.can_deny(name, rule)})

    def withheld(self, probabilities: Probabilities, states: States) -> list[str]:
        """The findings whose probability the model doesn't stand behind: it is in a higher band than their state."""
        ceilings = {NOT_ASSESSED: 0, INDETERMINATE: self.possible_at, POSSIBLE: self.present_at}
        return [
            name
            for name, chance in probabilities.items()
            if chance is not None and chance >= ceilings.get(states[name], np.inf)
        ]

    @property
    def ever_stated(self) -> list[str]:
        """The findings that can be called present or possible with some set of views."""
        return [
            name
            for name, rules in self.rules.items()
            if any(not rule.not_assessed and set(rule.withheld) != set(self.bands) for rule in rules.values())
        ]

    @property
    def tested_views(self) -> list[str]:
        return [views for views in VIEW_SETS if any(views in rules for rules in self.rules.values())]


def assessed_names(learned: Sequence[str]) -> list[str]:
    """The keys of an assessment: the learned findings, and the scored ones, which are `not_assessed` if unlearned."""
    return sorted({*FINDINGS, *learned} - {"no_finding"})


def with_state(assessment: Assessment, *states: str) -> list[str]:
    return [finding for finding, assessed in assessment.items() if assessed["state"] in states]
