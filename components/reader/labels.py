"""The reader's targets: a data set's own labels and, where it gives none, the labeller's of the report."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import compress

import numpy as np

from glve_cedt.components.data.labels import ABSENT, PRESENT, not_absent
from glve_cedt.components.data.records import Labels, Study
from glve_cedt.components.text.labeller.labels import FINDINGS

# A finding is learned if it has this share of a data set's training studies, or this many of all.
MIN_SHARE = 0.01
MIN_POSITIVES = 20
# Findings that some data sets label only by their kinds.
KINDS_OF = {
    "lung_lesion": ("mass", "nodule"),
    "lung_opacity": ("atelectasis", "consolidation", "edema", "infiltration", "mass", "pneumonia"),
}
# The labeller has no names for these. It counts each as the broader finding.
READ_AS = {"infiltration": "lung_opacity", "mass": "lung_lesion", "nodule": "lung_lesion"}
EXCLUDED_BY_NO_FINDING = {*FINDINGS, *READ_AS} - {"support_devices", "no_finding"}


def report_findings(studies: Sequence[Study]) -> tuple[str, ...]:
    """Those that the reports state often enough for a writer to learn their wording."""
    counts = Counter(finding for study in studies for finding in not_absent(study.report_labels))
    return tuple(name for name, count in sorted(counts.items()) if count >= MIN_SHARE * len(studies))


def learnable_findings(studies: Sequence[Study]) -> tuple[str, ...]:
    """From training studies, with reports or with labels."""
    labels = {labels for one in studies for labels in (one.labels, one.report_labels, one.impression_labels)}
    names = sorted({name for own in labels for name in not_absent(own)} - {"no_finding"})
    table = truth(studies, names)
    common = (table == 1).sum(axis=0) >= MIN_POSITIVES
    for rows in rows_by_dataset(studies).values():
        common |= (table[rows] == 1).sum(axis=0) >= MIN_SHARE * len(rows)
    return tuple(compress(names, common & (table == 0).any(axis=0)))


def rows_by_dataset(studies: Sequence[Study]) -> dict[str, np.ndarray]:
    names = np.array([study.dataset for study in studies])
    return {name: np.flatnonzero(names == name) for name in dict.fromkeys(names.tolist())}


def truth(studies: Sequence[Study], findings: Sequence[str]) -> np.ndarray:
    """[studies, findings], as `targets` gives them."""
    return np.array([targets(study, findings) for study in studies], np.float32).reshape(len(studies), len(findings))


def targets(study: Study, findings: Sequence[str]) -> list[float]:
    """An uncertain finding counts as present, and one that a report doesn't mention as absent. NaN is unknown."""
    read = study.report_labels if study.report else study.impression_labels if study.impression else None
    return list(_targets(study.labels, read, tuple(findings)))


@lru_cache(maxsize=65_536)  # a large set has few different labels
def _targets(labels: Labels, read: Labels | None, findings: tuple[str, ...]) -> tuple[float, ...]:
    given, stated = dict(labels), not_absent(read or ())

    def target(name: str) -> float:
        if state := _given(given, name):
            return float(state != ABSENT)
        return math.nan if read is None or READ_AS.get(name) in stated else float(name in stated)

    return tuple(map(target, findings))


def _given(labels: Mapping[str, str], finding: str) -> str | None:
    if finding in labels:
        return labels[finding]
    kinds = {labels.get(kind) for kind in KINDS_OF.get(finding, ())}
    if kinds - {ABSENT, None}:
        return PRESENT
    is_normal = labels.get("no_finding") == PRESENT and finding in EXCLUDED_BY_NO_FINDING
    return ABSENT if kinds == {ABSENT} or is_normal else None
