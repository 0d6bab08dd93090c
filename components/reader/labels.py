"""The finding classifier's targets: a data set's own labels and, where it gives none, the labeller's of the report."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from glve_cedt.components.data.labels import ABSENT, PRESENT, not_absent
from glve_cedt.components.data.records import Study
from glve_cedt.components.text.labeller.labels import FINDINGS

MIN_SHARE = 0.01  # of the training reports, for a finding to be learned
# Findings that some data sets label only by their kinds.
KINDS_OF = {
    "lung_lesion": ("mass", "nodule"),
    "lung_opacity": ("atelectasis", "consolidation", "edema", "infiltration", "mass", "pneumonia"),
}
EXCLUDED_BY_NO_FINDING = set(FINDINGS) - {"support_devices", "no_finding"}


def prevalences(studies: Sequence[Study]) -> dict[str, float]:
    """The findings that are common enough to learn, with the share of the reports that assert each."""
    counts = Counter(finding for study in studies for finding in not_absent(study.report_labels))
    return {name: count / len(studies) for name, count in sorted(counts.items()) if count >= MIN_SHARE * len(studies)}


def of_report(study: Study, findings: Sequence[str]) -> list[float]:
    found = not_absent(study.report_labels)
    return [float(finding in found) for finding in findings]


def targets(study: Study, findings: Sequence[str]) -> list[float]:
    """An uncertain finding counts as present, and one that a report doesn't mention as absent. NaN is unknown."""
    given = dict(study.labels)
    stated = not_absent(study.report_labels if study.report else study.impression_labels)
    has_text = bool(study.report or study.impression)
    return [
        float(state != ABSENT) if (state := _given(given, name)) else float(name in stated) if has_text else math.nan
        for name in findings
    ]


def _given(labels: Mapping[str, str], finding: str) -> str | None:
    if finding in labels:
        return labels[finding]
    kinds = {labels.get(kind) for kind in KINDS_OF.get(finding, ())}
    if kinds - {ABSENT, None}:
        return PRESENT
    is_normal = labels.get("no_finding") == PRESENT and finding in EXCLUDED_BY_NO_FINDING
    return ABSENT if kinds == {ABSENT} or is_normal else None
