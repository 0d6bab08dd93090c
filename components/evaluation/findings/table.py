"""What is true of each study and what a model said of it, finding by finding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from glve_cedt.components.data.labels import ABSENT, PRESENT, as_labels, not_absent
from glve_cedt.components.data.records import Study
from glve_cedt.components.data.truth import NO_FINDING, READ_AS, relabelled, truth_of
from glve_cedt.components.evaluation.bootstrap import numbered
from glve_cedt.components.evaluation.metrics.clinical import denied_by
from glve_cedt.components.reader.assessment import INDETERMINATE, NOT_ASSESSED, UNKNOWN, Assessment
from glve_cedt.components.text.labeller.labels import FINDINGS, states
from glve_cedt.components.text.labeller.lexicon import Lexicon


@dataclass(frozen=True)
class Readings:
    """The arrays are [studies, findings], but for `patients`."""

    findings: tuple[str, ...]
    patients: np.ndarray
    truth: np.ndarray  # NaN where it is unknown
    probabilities: np.ndarray  # NaN where there is none
    states: np.ndarray
    states_anything: np.ndarray  # [studies]: some finding is present, be it one that the studies don't label

    @classmethod
    def of(
        cls,
        studies: Sequence[Study],
        assessments: Mapping[str, Assessment],
        reports: Mapping[str, str] | None,
        lexicon: Lexicon | None = None,
    ) -> "Readings":
        """The states are those that the labeller reads in `reports` or, without any, those of the assessments."""
        studies = [relabelled(study, lexicon) for study in studies]
        own = [assessments.get(study.id, {}) for study in studies]
        given = {name for study in studies for name, _ in study.labels}
        names = sorted({*FINDINGS, *given, *(name for one in own for name in one)} - {NO_FINDING})
        truth = truth_of(studies, names)
        verdicts = [[one.get(name, UNKNOWN) for name in names] for one in own]
        probabilities = np.array([[verdict["probability"] for verdict in row] for row in verdicts], float)
        if reports is None:
            said = np.array([[verdict["state"] for verdict in row] for row in verdicts])
        else:
            read = {report: _states_in(report, names, lexicon) for report in set(reports.values())}
            said = np.array([read[reports[study.id]] for study in studies])
        # A report is silent on most of what a reader can learn, and such a finding would be an empty row.
        kept = (truth == 1).any(axis=0) | ((truth == 0).any(axis=0) & np.isin(names, [*FINDINGS, *given]))
        return cls(
            tuple(np.array(names)[kept].tolist()),
            numbered([study.person for study in studies]),
            truth[:, kept],
            probabilities[:, kept],
            said[:, kept],
            states_anything=(said == PRESENT).any(axis=1),
        )

    @property
    def assessed(self) -> np.ndarray:
        return self.states != NOT_ASSESSED


def _states_in(report: str, findings: Sequence[str], lexicon: Lexicon | None) -> list[str]:
    stated, denied = not_absent(as_labels(states(report, lexicon))), denied_by(report, lexicon)
    worded = (READ_AS.get(finding, finding) for finding in findings)
    return [PRESENT if name in stated else ABSENT if name in denied else INDETERMINATE for name in worded]
