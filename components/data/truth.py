"""What is true of a study: its label columns and, where they say nothing, its whole report.

Training, thresholds, scores, the gate and audits all take it from `truth_of`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import compress

import numpy as np

from glve_cedt.components.data.labels import ABSENT, PRESENT, as_labels, joined_labels, not_absent
from glve_cedt.components.data.records import Labels, Study
from glve_cedt.components.text.labeller.labels import FINDINGS, is_normal, states
from glve_cedt.components.text.labeller.lexicon import Lexicon

NO_FINDING = "no_finding"
# Findings that some data sets label only by their kinds.
KINDS_OF = {
    "lung_lesion": ("mass", "nodule"),
    "lung_opacity": ("atelectasis", "consolidation", "edema", "infiltration", "mass", "pneumonia"),
}
# The labeller has no names for these. It counts each as the broader finding.
READ_AS = {"infiltration": "lung_opacity", "mass": "lung_lesion", "nodule": "lung_lesion"}
EXCLUDED_BY_NO_FINDING = {*FINDINGS, *READ_AS} - {"support_devices", NO_FINDING}


def truth_of(studies: Sequence[Study], findings: Sequence[str]) -> np.ndarray:
    """[studies, findings]: 1 for present or uncertain, 0 for absent, and NaN for unknown.

    A finding that a report doesn't mention is absent, unless the labeller can read nothing in that report.
    """
    names = tuple(findings)
    rows = [_truth(study.labels, whole_report_labels(study), names) for study in studies]
    return np.array(rows, np.float32).reshape(len(studies), len(names))


def present_findings(study: Study) -> frozenset[str]:
    """Those of the 14 findings that are present or uncertain, `no_finding` among them."""
    [truth] = truth_of([study], FINDINGS)
    return frozenset(compress(FINDINGS, truth == 1))


def has_truth(study: Study) -> bool:
    """A report that the labeller can't read is still a reference for the string metrics."""
    return bool(study.report or study.impression_labels or study.labels)


def whole_report_labels(study: Study) -> Labels:
    return joined_labels(study.report_labels, study.impression_labels)


def relabelled(study: Study, lexicon: Lexicon | None) -> Study:
    """With its report labelled again: a manifest's labels may be an older lexicon's, and lack the user's phrases."""
    return replace(
        study,
        report_labels=as_labels(states(study.report, lexicon)) if study.report else study.report_labels,
        impression_labels=as_labels(states(study.impression, lexicon)) if study.impression else study.impression_labels,
    )


@lru_cache(maxsize=65_536)  # a large set has few different labels
def _truth(labels: Labels, read: Labels, findings: tuple[str, ...]) -> tuple[float, ...]:
    given, stated = dict(labels), not_absent(read)

    def value(finding: str) -> float:
        if state := _given(given, finding, has_report=bool(read)):
            return float(state != ABSENT)
        if not read:
            return math.nan
        if finding == NO_FINDING:
            return float(is_normal(dict(read) | given))
        broader = READ_AS.get(finding)
        if broader and (broader in stated or given.get(broader, ABSENT) != ABSENT):
            return math.nan  # a "lung lesion" may be a nodule or a mass
        return float(finding in stated)

    return tuple(map(value, findings))


def _given(labels: Mapping[str, str], finding: str, has_report: bool) -> str | None:
    """A finding's own label, or what follows from the labels of its kinds and from `no_finding`."""
    if finding in labels:
        return labels[finding]
    kinds = {labels.get(kind) for kind in KINDS_OF.get(finding, ())}
    if kinds - {ABSENT, None}:
        # By a label for pneumonia alone, an opacity would be known only where it is present.
        return PRESENT if has_report or None not in kinds else None
    is_ruled_out = labels.get(NO_FINDING) == PRESENT and finding in EXCLUDED_BY_NO_FINDING
    return ABSENT if kinds == {ABSENT} or is_ruled_out else None
