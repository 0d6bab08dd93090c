"""The findings that the decoder is prompted with: the report's own in training, and the reader's in prediction."""

from collections.abc import Sequence
from typing import NamedTuple

from glve_cedt.components.data.labels import PRESENT, not_absent
from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.assessment import Assessment, with_state


class Prompt(NamedTuple):
    findings: frozenset[str] = frozenset()  # to be stated
    expected_findings: float = 0.0  # the sum of the reader's probabilities

    @classmethod
    def of_report(cls, study: Study, known: Sequence[str]) -> "Prompt":
        """`known` are the findings that the writer has learned to word."""
        return cls(frozenset(not_absent(study.report_labels).intersection(known)))

    @classmethod
    def of(cls, assessment: Assessment, known: Sequence[str]) -> "Prompt":
        expected = sum(assessment[name]["probability"] or 0 for name in known)
        return cls(frozenset(with_state(assessment, PRESENT)).intersection(known), expected)

    def row(self, known: Sequence[str]) -> list[float]:
        return [float(name in self.findings) for name in known]
