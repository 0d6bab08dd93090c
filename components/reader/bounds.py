"""Whether each finding's states keep their bounds on labelled studies."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import bdtr

from glve_cedt.components.data.labels import ABSENT, PRESENT
from glve_cedt.components.data.records import Study
from glve_cedt.components.data.truth import BROADER_FINDING, truth_of
from glve_cedt.components.reader.assessment import Calibration
from glve_cedt.components.reader.calibration import CLEARLY, ROUNDING
from glve_cedt.components.reader.states import NOT_ASSESSED, POSSIBLE, kinds_of
from glve_cedt.components.reader.targets import rows_by_dataset

if TYPE_CHECKING:  # it imports PyTorch
    from glve_cedt.components.reader.outputs import Outputs

ALL_FINDINGS = "all findings"
LEAST_EXCESS = 0.05  # over a bound, for it to count as broken
FAULTS = {
    ABSENT: "true ones are denied",
    PRESENT: "called present are invented",
    POSSIBLE: "called possible are invented",
}


class BoundTest(NamedTuple):
    """An exact binomial test, in which a patient counts once: with the share of their own cases that are wrong."""

    finding: str  # or ALL_FINDINGS
    state: str
    wrong: float
    patients: int
    bound: float

    @property
    def share(self) -> float:
        return self.wrong / self.patients

    @property
    def p_value(self) -> float:
        if self.share < self.bound + LEAST_EXCESS:
            return 1.0
        return float(bdtr(self.patients - math.floor(self.wrong + ROUNDING), self.patients, 1 - self.bound))

    @property
    def text(self) -> str:
        return f"{self.wrong:.0f} of {self.patients} {FAULTS[self.state]}, and the bound is {self.bound:.0%}"


def bound_tests(
    findings: Sequence[str], truth: np.ndarray, states: np.ndarray, patients: np.ndarray, bounds: Mapping[str, float]
) -> list[BoundTest]:
    """For each state, a test of each finding that is given it, and one of those findings together.

    `truth` and `states` are [studies, findings], and `patients` identifies each study's patient.
    """
    true, patients = truth == 1, np.unique(patients, return_inverse=True)[1]
    # Reports that say only "lung lesion" never confirm a nodule, so they can't show that one was invented.
    can_be_confirmed = true.any(axis=0) | ~np.isin(findings, list(BROADER_FINDING))
    tests = []
    for state, bound in bounds.items():
        given = states == state
        if state == ABSENT:
            cases, faults = true & (states != NOT_ASSESSED) & given.any(axis=0), true & given
        else:
            cases = given & ~np.isnan(truth) & can_be_confirmed
            faults = cases & ~true
        columns = [
            *zip(findings, cases.T, faults.T, strict=True),
            (ALL_FINDINGS, cases.sum(axis=1), faults.sum(axis=1)),
        ]
        for finding, cases_by_study, faults_by_study in columns:
            cases_by_patient = np.bincount(patients, cases_by_study)
            has_cases = cases_by_patient > 0
            if has_cases.any():
                shares_wrong = np.bincount(patients, faults_by_study)[has_cases] / cases_by_patient[has_cases]
                tests.append(BoundTest(finding, state, float(shares_wrong.sum()), len(shares_wrong), bound))
    return tests


def clearly_broken(tests: Sequence[BoundTest]) -> list[BoundTest]:
    """The single findings' tests that fail at 5 %, with Bonferroni's correction among those of one state."""
    single = [test for test in tests if test.finding != ALL_FINDINGS]
    counts = Counter(test.state for test in single)
    return [test for test in single if test.p_value < CLEARLY / counts[test.state]]


def withholding_broken(calibration: Calibration, studies: Sequence[Study], outputs: "Outputs") -> Calibration:
    """The calibration without each state that clearly breaks its bound on one of the studies' data sets."""
    assessed = calibration.assess(outputs.mean_logits, outputs.present, outputs.features)
    truth, patients = truth_of(studies, assessed.findings), np.array([str(study.person) for study in studies])
    rules = dict(calibration.rules)
    for rows in rows_by_dataset(studies).values():
        tests = bound_tests(assessed.findings, truth[rows], assessed.states[rows], patients[rows], calibration.bounds)
        for test in clearly_broken(tests):
            causes = [test.finding] if test.state == ABSENT else [test.finding, *kinds_of(test.finding)]
            for finding in filter(rules.get, causes):
                rules[finding] = {views: rule.without(test.state) for views, rule in rules[finding].items()}
    if rules == calibration.rules:
        return calibration
    return withholding_broken(replace(calibration, rules=rules), studies, outputs)  # `present` has become `possible`
