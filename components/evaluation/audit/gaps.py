"""Each subgroup against the other studies, with intervals that hold together over all the comparisons."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from glve_cedt.components.evaluation.audit.groups import UNKNOWN
from glve_cedt.components.evaluation.findings.comparison import LOWER_IS_BETTER
from glve_cedt.components.evaluation.findings.estimates import MIN_PATIENTS, Estimate
from glve_cedt.components.evaluation.findings.scores import Findings

COMPARED = ("auroc", "sensitivity", "specificity", "false_denial_rate")
FALSE_FLAGS = 0.05  # the chance of any flag at all, where no group differs
MEAN, OTHERS = "mean", "the others"


@dataclass(frozen=True)
class Gap:
    attribute: str
    value: str
    against: str  # the other value, or OTHERS
    finding: str  # or MEAN, over the findings whose AUROC was compared
    score: str
    own: float
    other: float
    difference: float
    low: float
    high: float
    flagged: bool

    @property
    def is_worse(self) -> bool:
        """Whether the group does worse than the one that it is compared with."""
        return self.difference > 0 if self.score in LOWER_IS_BETTER else self.difference < 0


class _Comparison(NamedTuple):
    finding: str
    score: str
    own: Estimate
    other: Estimate
    whole: Estimate

    @property
    def error(self) -> float:
        """The gap's standard error: the bootstrap's, or that under the null hypothesis if it is larger.

        A small group without a single miss would otherwise seem to have no error.
        """
        without_gap = self.whole.variance * self.whole.size * (1 / self.own.size + 1 / self.other.size)
        return math.sqrt(max(float(np.nanvar(self.own.draws - self.other.draws)), without_gap))


def find_gaps(
    groups: Mapping[str, Mapping[str, np.ndarray]], whole: Findings, score: Callable[[np.ndarray], Findings]
) -> list[Gap]:
    """`groups` has each attribute's masks by value, and `score` scores a mask. The allowance is Bonferroni's."""
    comparisons = []
    for attribute, masks in groups.items():
        known = {value: mask for value, mask in masks.items() if value != UNKNOWN}
        values, any_value = list(known), np.any(list(known.values()), axis=0)
        has_many = len(values) > 2  # two groups are compared once, with each other
        for value in values if has_many else values[:-1]:
            against = OTHERS if has_many else values[1]
            for comparison in _comparisons(score(known[value]), score(any_value & ~known[value]), whole):
                if comparison.error > 1e-9:
                    comparisons.append((attribute, value, against, comparison))
    z = NormalDist().inv_cdf(1 - FALSE_FLAGS / 2 / max(len(comparisons), 1))
    gaps = []
    for attribute, value, against, comparison in comparisons:
        finding, compared = comparison.finding, comparison.score
        inside, outside = comparison.own.value, comparison.other.value
        difference, margin = inside - outside, z * comparison.error
        low, high = max(difference - margin, -1), min(difference + margin, 1)
        flagged = abs(difference) > margin
        gaps.append(Gap(attribute, value, against, finding, compared, inside, outside, difference, low, high, flagged))
    return gaps


def not_compared(groups: Mapping[str, Mapping[str, np.ndarray]], gaps: Sequence[Gap]) -> dict[str, list[str]]:
    compared = {(gap.attribute, value) for gap in gaps for value in (gap.value, gap.against)}
    left = {name: [value for value in masks if (name, value) not in compared] for name, masks in groups.items()}
    return {name: values for name, values in left.items() if values}


def _comparisons(own: Findings, other: Findings, whole: Findings) -> Iterator[_Comparison]:
    areas = []
    for finding in whole:
        for score in COMPARED:
            sides = [side[finding].estimates[score] for side in (own, other, whole) if score in side[finding].estimates]
            if len(sides) == 3 and min(side.patients for side in sides) >= MIN_PATIENTS:
                yield _Comparison(finding, score, *sides)
                if score == "auroc":
                    areas.append(sides)
    if len(areas) > 1:
        yield _Comparison(MEAN, "auroc", *(Estimate.mean(side) for side in zip(*areas, strict=True)))
