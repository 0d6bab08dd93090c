"""A finding's states, and making the states of related findings agree."""

from collections.abc import Sequence

import numpy as np

from glve_cedt.components.data.labels import ABSENT, PRESENT
from glve_cedt.components.data.truth import BROADER_FINDING, SUBTYPES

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


def kinds_of(broad: str) -> list[str]:
    return [kind for kind, broader in BROADER_FINDING.items() if broader == broad]


def make_agree(findings: Sequence[str], states: np.ndarray, *others: np.ndarray) -> None:
    """Changes the arrays, [studies, findings]. `findings` must have the broader finding of each kind that it has.

    A finding that takes the state of one of its kinds takes that kind's values in the `others` too.
    """

    def is_stated(names: Sequence[str]) -> np.ndarray:
        return np.isin(states[:, np.isin(findings, names)], STATED).sum(axis=1) > 0

    def not_absent(finding: str, rows: np.ndarray) -> None:
        if finding in findings:
            column = findings.index(finding)
            states[rows & (states[:, column] == ABSENT), column] = INDETERMINATE

    for kind in sorted(BROADER_FINDING.keys() & set(findings)):  # a lung lesion is as certain as a nodule, or more so
        narrow, broad = findings.index(kind), findings.index(BROADER_FINDING[kind])
        is_surer = (states[:, narrow] == PRESENT) & (states[:, broad] != PRESENT)
        is_surer |= (states[:, narrow] == POSSIBLE) & ~np.isin(states[:, broad], STATED)
        for values in (states, *others):
            values[is_surer, broad] = values[is_surer, narrow]
    for broad_finding in set(BROADER_FINDING.values()):  # and it must be of some kind
        kinds = kinds_of(broad_finding)
        no_kind_is_left = (states[:, np.isin(findings, kinds)] == ABSENT).all(axis=1)
        for kind in kinds:
            not_absent(kind, no_kind_is_left & is_stated([broad_finding]))
    for finding, at_odds in AT_ODDS_WITH.items():
        not_absent(finding, is_stated(at_odds))
