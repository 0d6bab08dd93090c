"""A finding's states, and making the states of related findings agree."""

from collections.abc import Sequence

import numpy as np

from glve_cedt.components.data.labels import ABSENT, PRESENT
from glve_cedt.components.data.truth import BROADER_FINDING, SUBTYPES
from glve_cedt.components.text.finding_names import NEVER_DENIED, PARTS
from glve_cedt.components.text.labeller.anatomy import RULED_OUT_BY, ruled_out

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
    is_absent = states == ABSENT
    states[is_absent & ~denied_in_reports(findings, is_absent)] = INDETERMINATE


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
