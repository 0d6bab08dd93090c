"""Each subgroup against the other studies, with intervals that hold together over all the comparisons."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from glve_cedt.components.evaluation.audit.blind import MIN_PATIENTS
from glve_cedt.components.evaluation.audit.groups import UNKNOWN
from glve_cedt.components.evaluation.findings.estimates import Estimate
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


class _Comparison(NamedTuple):
    finding: str
    score: str
    own: Estimate
    other: Estimate
    whole: Estimate

    @property
    def error(self) -> float:
        """The larger of the resamples' and that of no gap: a small group without a miss has no spread of its own."""
        without_gap = self.whole.variance * self.whole.size * (1 / self.own.size + 1 / self.other.size)
        return math.sqrt(max(float(np.nanvar(self.own.draws - self.other.draws)), without_gap))


def find_gaps(
    groups: Mapping[str, Mapping[str, np.ndarray]], whole: Findings, score: Callable[[np.ndarray], Findings]
) -> list[Gap]:
    """`groups` has each attribute's masks by value, and `score` scores a mask. The allowance is Bonferroni's."""
    comparisons = []
    for attribute, masks in groups.items():
        known = {value: mask for value, mask in masks.items() if value != UNKNOWN}
        values, anyone = list(known), np.any(list(known.values()), axis=0)
        for value in values if len(values) > 2 else values[:-1]:
            sides = score(known[value]), score(anyone & ~known[value])
            names = attribute, value, OTHERS if len(values) > 2 else values[1]
            comparisons += [(names, one) for one in _comparisons(*sides, whole) if one.error > 1e-9]
    z, gaps = NormalDist().inv_cdf(1 - FALSE_FLAGS / 2 / max(len(comparisons), 1)), []
    for names, one in comparisons:
        gap, margin = one.own.value - one.other.value, z * one.error
        figures = one.own.value, one.other.value, gap, max(gap - margin, -1), min(gap + margin, 1)
        gaps.append(Gap(*names, one.finding, one.score, *figures, flagged=abs(gap) > margin))
    return gaps


def _comparisons(own: Findings, other: Findings, whole: Findings) -> Iterator[_Comparison]:
    areas = []
    for finding in whole:
        for score in COMPARED:
            sides = [one[finding].estimates[score] for one in (own, other, whole) if score in one[finding].estimates]
            if len(sides) == 3 and min(side.patients for side in sides) >= MIN_PATIENTS:
                yield _Comparison(finding, score, *sides)
                areas += [sides] * (score == "auroc")
    if len(areas) > 1:
        yield _Comparison(MEAN, "auroc", *(Estimate.mean(side) for side in zip(*areas, strict=True)))
