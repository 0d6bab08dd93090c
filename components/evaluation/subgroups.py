"""The subgroup of each study, by a built-in attribute or a column of the user's table, and the gaps between groups.

Each group is compared with the other studies, with intervals that hold together over all the comparisons.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.bootstrap import MIN_PATIENTS, Estimate
from glve_cedt.components.evaluation.comparison import FINDING_SCORES, LOWER_IS_BETTER
from glve_cedt.components.evaluation.finding_scores import Findings
from glve_cedt.infra.errors import InputError

UNKNOWN = "unknown"
BASIC_ATTRIBUTES = ("age", "sex", "projection")
AGE_EDGES = (0, 18, 40, 60, 80)
AGE_BANDS = (*(f"{low}-{high - 1}" for low, high in pairwise(AGE_EDGES)), f"{AGE_EDGES[-1]}+")
MAX_GROUPS = 50
MAX_NUMBERS = 12  # a column with more different numbers is cut into quarters
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")

FALSE_FLAGS = 0.05  # the chance of any flag at all, where no group differs
MEAN, OTHERS = "mean", "the others"


def _age_band(study: Study) -> str:
    return "" if study.age is None else AGE_BANDS[int(np.searchsorted(AGE_EDGES, study.age, "right")) - 1]


ATTRIBUTES: dict[str, Callable[[Study], str]] = {
    "sex": lambda study: study.sex,
    "age": _age_band,
    "projection": lambda study: study.projection,
    "site": lambda study: study.site,
    "year": lambda study: study.date[:4],
    "dataset": lambda study: study.dataset,
}


def usual_attributes(studies: Sequence[Study]) -> list[str]:
    """The built-in attributes that divide these studies into at least two groups, and at most MAX_GROUPS."""
    known = {name: set(_spellings(list(map(value_of, studies)))) - {UNKNOWN} for name, value_of in ATTRIBUTES.items()}
    return [name for name, values in known.items() if 1 < len(values) <= MAX_GROUPS]


def can_be_grouped(name: str, cells: Sequence[str]) -> bool:
    """False for a column that is empty, has too many values, or has a different value for each study, as names do."""
    try:
        groups = groups_of(name, cells)
    except InputError:
        return False
    count = len(groups.keys() - {UNKNOWN})
    return count == 1 or 0 < count < sum(1 for cell in cells if cell)


def groups_of(name: str, cells: Sequence[str]) -> dict[str, np.ndarray]:
    """Each group's mask of studies, sorted by group. Letter case doesn't count, and an empty cell is UNKNOWN."""
    cells = _spellings(cells)
    known = set(cells) - {UNKNOWN}
    # `places` has each cell's sort key and group.
    places: dict[str, tuple[Any, str]] = {} if name in ATTRIBUTES else _numbers(known, cells)
    if not places:
        places = {cell: (cell.casefold(), cell) for cell in known}
    values = np.array([places[cell][1] if cell in places else UNKNOWN for cell in cells])
    in_order = list(dict.fromkeys(value for _, value in sorted(places.values())))
    if len(in_order) > MAX_GROUPS:
        raise InputError(f"--by {name}: it has {len(in_order)} different values, and the limit is {MAX_GROUPS}.")
    return {value: values == value for value in (*in_order, UNKNOWN) if value in values}


def _spellings(cells: Sequence[str]) -> list[str]:
    """Each cell in the commonest spelling of its value, whatever its letter case, spacing or encoding of accents."""
    cells = [" ".join(unicodedata.normalize("NFC", cell).split()) for cell in cells]
    usual = {cell.casefold(): cell for cell, _ in reversed(Counter(sorted(cells)).most_common())}
    usual |= {"": UNKNOWN, UNKNOWN: UNKNOWN}
    return [usual[cell.casefold()] for cell in cells]


def _numbers(known: set[str], cells: Sequence[str]) -> dict[str, tuple[float, str]]:
    """Each cell's number and group, if all are numbers. A group is named as the column writes it."""
    plain = _with_decimal_points(known)
    try:
        numbers = {cell: float(text) for cell, text in plain.items()}
    except ValueError:
        return {}
    # 2, 02 and 2.0 are one group. 1.1 and 1.10 are two: they may be versions, or the codes of two rooms.
    texts = {cell: re.sub(r"^0+(?=\d)|\.0+$", "", text) for cell, text in plain.items()}
    shortest_last = sorted(known, key=lambda cell: (len(cell), cell), reverse=True)  # the last names its group
    names = {texts[cell]: cell for cell in shortest_last}
    distinct = len(set(numbers.values()))
    are_codes = len(names) > distinct and len(names) <= MAX_GROUPS
    if are_codes or distinct <= MAX_NUMBERS or not np.isfinite(list(numbers.values())).all():
        return {cell: (number, names[texts[cell]]) for cell, number in numbers.items()}
    written = {numbers[cell]: cell for cell in shortest_last}
    ascending = np.sort([numbers[cell] for cell in cells if cell in numbers])
    edges = np.quantile(ascending, [0.25, 0.5, 0.75], method="lower")
    quarters = edges.searchsorted(ascending)
    spans = {quarter: ascending[quarters == quarter][[0, -1]] for quarter in set(quarters.tolist())}
    return {
        cell: (number, " to ".join(written[end] for end in spans[int(edges.searchsorted(number))]))
        for cell, number in numbers.items()
    }


def _with_decimal_points(cells: set[str]) -> dict[str, str]:
    """Each cell as Python writes a number. `1,795` is 1795, unless another cell shows that the commas are decimal."""
    has_decimal_commas = any("," in cell and not THOUSANDS.fullmatch(cell) for cell in cells)
    plain = {}
    for cell in cells:
        text = re.sub(r"(?<=\d)['’ ](?=\d{3})", "", cell)
        if not has_decimal_commas:
            plain[cell] = text.replace(",", "")
        else:
            plain[cell] = re.sub(r"\.(?=\d{3}(?:[.,]|$))", "", text).replace(",", ".")
    return plain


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
        for score in FINDING_SCORES:
            sides = [side[finding].estimates[score] for side in (own, other, whole) if score in side[finding].estimates]
            if len(sides) == 3 and min(side.patients for side in sides) >= MIN_PATIENTS:
                yield _Comparison(finding, score, *sides)
                if score == "auroc":
                    areas.append(sides)
    if len(areas) > 1:
        yield _Comparison(MEAN, "auroc", *(Estimate.mean(side) for side in zip(*areas, strict=True)))
