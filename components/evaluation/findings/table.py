"""The truth and a model's predictions side by side, with a row for each study and a column for each finding."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from glve_cedt.components.data.labels import ABSENT, PRESENT, as_labels, not_absent
from glve_cedt.components.data.records import Study
from glve_cedt.components.data.truth import BROADER_FINDING, NO_FINDING, relabelled, truth_of
from glve_cedt.components.evaluation.bootstrap import numbered
from glve_cedt.components.evaluation.metrics.clinical import denied_by
from glve_cedt.components.inference.prediction import GROUNDED, Prediction
from glve_cedt.components.reader.assessment import Assessments
from glve_cedt.components.reader.states import INDETERMINATE, NOT_ASSESSED
from glve_cedt.components.text.labeller.labels import FINDINGS, states
from glve_cedt.components.text.labeller.lexicon import Lexicon


@dataclass(frozen=True)
class FindingTable:
    findings: tuple[str, ...]
    labelled: frozenset[str]  # the findings that the studies have label columns for
    is_grounded: bool
    patients: np.ndarray  # [studies]. The other arrays are [studies, findings].
    truth: np.ndarray  # NaN where it is unknown
    probabilities: np.ndarray  # NaN where there is none
    states: np.ndarray

    @classmethod
    def of(
        cls, studies: Sequence[Study], predictions: Sequence[Prediction], lexicon: Lexicon | None = None
    ) -> "FindingTable":
        """In the grounded style the states are the reader's. In the other they are the labels of the written report."""
        labelled = frozenset(name for study in studies for name, _ in study.labels)
        predicted = {name for prediction in predictions for name in prediction.states}
        names = sorted({*FINDINGS, *labelled, *predicted} - {NO_FINDING})
        is_grounded = predictions[0].style == GROUNDED
        if is_grounded:
            said = [[prediction.states.get(name, NOT_ASSESSED) for name in names] for prediction in predictions]
        else:
            reports = [prediction.report for prediction in predictions]
            by_report = {report: _states_in(report, names, lexicon) for report in set(reports)}
            said = [by_report[report] for report in reports]
        return cls(
            findings=tuple(names),
            labelled=labelled,
            is_grounded=is_grounded,
            patients=numbered([study.person for study in studies]),
            truth=truth_of([relabelled(study, lexicon) for study in studies], names),
            probabilities=np.array([list(map(row.probabilities.get, names)) for row in predictions], float),
            states=np.array(said),
        )

    def with_assessments(self, assessments: Assessments) -> "FindingTable":
        """The same truth beside other probabilities and states of the same reader, such as one member's."""
        assessments = assessments.without((self.states == NOT_ASSESSED).all(axis=1))
        columns = [self.findings.index(name) for name in assessments.findings]
        probabilities, states = self.probabilities.copy(), self.states.astype(object)
        probabilities[:, columns], states[:, columns] = assessments.probabilities, assessments.states
        return replace(self, probabilities=probabilities, states=states)

    def only(self, findings: Collection[str]) -> "FindingTable":
        kept = np.isin(self.findings, list(findings))
        arrays = {name: getattr(self, name)[:, kept] for name in ("truth", "probabilities", "states")}
        return replace(self, findings=tuple(compress(self.findings, kept)), **arrays)

    @property
    def with_probabilities(self) -> list[str]:
        return list(compress(self.findings, (~np.isnan(self.probabilities)).any(axis=0)))

    @cached_property
    def scored(self) -> dict[str, int]:
        """The findings whose truth is known for some study, with their columns."""
        return {name: column for column, name in enumerate(self.findings) if not np.isnan(self.truth[:, column]).all()}


def _states_in(report: str, findings: Sequence[str], lexicon: Lexicon | None) -> list[str]:
    said = dict.fromkeys(denied_by(report, lexicon), ABSENT)
    said |= dict.fromkeys(not_absent(as_labels(states(report, lexicon))), PRESENT)
    return [said.get(BROADER_FINDING.get(finding, finding), INDETERMINATE) for finding in findings]
