"""A study's ground truth: its label columns and, for findings that they lack, the labels of its whole report.

Training, thresholds, scores, the gate and audits all take it from `truth_of`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from glve_cedt.components.data.records import ABSENT, PRESENT, Labels, Study, as_labels, joined_labels, not_absent
from glve_cedt.components.text.labeller.anatomy import is_left_open
from glve_cedt.components.text.labeller.labels import FINDINGS, is_normal, states
from glve_cedt.components.text.labeller.lexicon import Lexicon

NO_FINDING = "no_finding"
# Findings that some data sets label only through their subtypes.
SUBTYPES = {
    "lung_lesion": ("mass", "nodule"),
    "lung_opacity": ("atelectasis", "consolidation", "edema", "infiltration", "mass", "pneumonia"),
}
# The labeller has no names for these. It counts each as the broader finding.
BROADER_FINDING = {"infiltration": "lung_opacity", "mass": "lung_lesion", "nodule": "lung_lesion"}
EXCLUDED_BY_NO_FINDING = {*FINDINGS, *BROADER_FINDING} - {"support_devices", NO_FINDING}


def truth_of(studies: Sequence[Study], findings: Sequence[str]) -> np.ndarray:
    """[studies, findings]: 1 for present or uncertain, 0 for absent, and NaN for unknown.

    A finding that a report doesn't mention is absent, unless the labeller finds nothing at all in that report,
    or the report has it only as unchanged.
    """
    names = tuple(findings)
    rows = [_truth(study.labels, whole_report_labels(study), names) for study in studies]
    return np.array(rows, np.float32).reshape(len(studies), len(names))


def present_findings(study: Study) -> frozenset[str]:
    """Which of the 14 findings, including `no_finding`, are present or uncertain."""
    [truth] = truth_of([study], FINDINGS)
    return frozenset(finding for finding, value in zip(FINDINGS, truth, strict=True) if value == 1)


def has_truth(study: Study) -> bool:
    """A report counts even if the labeller finds nothing in it, since the string metrics can use it."""
    return bool(study.report or study.impression_labels or study.labels)


def whole_report_labels(study: Study) -> Labels:
    return joined_labels(study.report_labels, study.impression_labels)


def relabelled(study: Study, lexicon: Lexicon | None) -> Study:
    """Label the study's report again. A manifest's labels may be from an older lexicon, or lack the user's phrases."""
    return replace(
        study,
        report_labels=as_labels(states(study.report, lexicon)) if study.report else study.report_labels,
        impression_labels=as_labels(states(study.impression, lexicon)) if study.impression else study.impression_labels,
    )


@lru_cache(maxsize=65_536)  # a large set has few different labels
def _truth(column_labels: Labels, report_labels: Labels, findings: tuple[str, ...]) -> tuple[float, ...]:
    columns = dict(column_labels)
    reported = not_absent(report_labels)

    def value(finding: str) -> float:
        if state := _state_in_columns(columns, finding, has_report=bool(report_labels)):
            return float(state != ABSENT)
        if not report_labels:
            return math.nan
        if finding == NO_FINDING:
            said = dict(report_labels) | columns
            if not_absent(as_labels(said)) - {"support_devices"}:
                return 0.0
            return 1.0 if is_normal(said) else math.nan
        broader = BROADER_FINDING.get(finding)
        if broader and (broader in reported or columns.get(broader, ABSENT) != ABSENT):
            return math.nan  # a "lung lesion" may be a nodule or a mass
        return math.nan if is_left_open(broader or finding, dict(report_labels)) else float(finding in reported)

    return tuple(map(value, findings))


def _state_in_columns(columns: Mapping[str, str], finding: str, has_report: bool) -> str | None:
    """The finding's label, or else the state that follows from the labels of its subtypes and of `no_finding`."""
    if finding in columns:
        return columns[finding]
    subtype_states = {columns.get(subtype) for subtype in SUBTYPES.get(finding, ())}
    if subtype_states - {ABSENT, None}:
        # Without a report, a column for only some subtypes would give the finding positives and never a negative.
        return PRESENT if has_report or None not in subtype_states else None
    is_ruled_out = columns.get(NO_FINDING) == PRESENT and finding in EXCLUDED_BY_NO_FINDING
    return ABSENT if subtype_states == {ABSENT} or is_ruled_out else None
