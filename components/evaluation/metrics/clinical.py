"""Scores for what reports say: the findings that they state or deny, and their (term, state) facts."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from glve_cedt.components.data.truth import NO_FINDING
from glve_cedt.components.evaluation.metrics.overlap import ReportText
from glve_cedt.components.evaluation.metrics.terms import Terms
from glve_cedt.components.text.labeller.anatomy import ruled_out
from glve_cedt.components.text.labeller.labels import states
from glve_cedt.components.text.labeller.lexicon import Lexicon
from glve_cedt.components.text.labeller.scope import State

FALSE_DENIAL_RATE = "false_denial_rate"
MACRO_MIN_SUPPORT = 10

Truth = Mapping[str, bool]  # of one study: whether it has each finding that is known


@dataclass(frozen=True)
class FindingScore:
    support: int  # studies that have the finding, by their reference or their codes
    predicted: int
    matched: int
    f1: float | None  # None without support
    in_macro: bool


class FindingF1:
    """The findings that predictions state, against each study's true findings. Unknown findings don't count."""

    def __init__(
        self,
        prefix: str,
        findings: Sequence[str],
        truths: Sequence[Truth],
        stated: Callable[[ReportText], Collection[str]],
    ) -> None:
        self.prefix = prefix
        self.findings = findings
        self.stated = stated
        self.known = self._table(truths)
        self.truth = self._table(list(map(_present, truths)))
        self.in_micro = np.array([finding != NO_FINDING for finding in findings])
        # Chosen once on all the studies, so that every resample and baseline averages the same findings.
        self.in_macro = self.in_micro & (self.truth.sum(axis=0) >= MACRO_MIN_SUPPORT)

        self.unavailable = {}
        if not self.in_macro.any():
            self.unavailable[f"{prefix}_macro_f1"] = f"No finding is present in {MACRO_MIN_SUPPORT} or more references."
        if not self.truth[:, self.in_micro].any():
            self.unavailable[f"{prefix}_micro_f1"] = "No finding is present in any reference."

    def statistics(self, predictions: Sequence[ReportText]) -> np.ndarray:
        """[study, 3 × finding]: whether it is true, whether it is predicted, and whether it is both."""
        predicted = self._table([self.stated(text) for text in predictions]) & self.known
        return np.hstack([self.truth, predicted, self.truth & predicted])

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        support, predicted, matched = np.split(totals, 3, axis=1)
        macro = _f1(support, predicted, matched)[:, self.in_macro].sum(axis=1) / max(self.in_macro.sum(), 1)
        micro = _f1(*(counts[:, self.in_micro].sum(axis=1) for counts in (support, predicted, matched)))
        scores = {f"{self.prefix}_macro_f1": macro, f"{self.prefix}_micro_f1": micro}
        return {name: values for name, values in scores.items() if name not in self.unavailable}

    def per_finding(self, predictions: Sequence[ReportText]) -> dict[str, FindingScore]:
        counts = self.statistics(predictions).sum(axis=0).reshape(3, -1)
        scores = {}
        for column, finding in enumerate(self.findings):
            support, predicted, matched = counts[:, column].tolist()
            f1 = float(_f1(support, predicted, matched)) if support else None
            scores[finding] = FindingScore(support, predicted, matched, f1, bool(self.in_macro[column]))
        return scores

    def _table(self, studies: Sequence[Collection[str]]) -> np.ndarray:
        return np.array([[finding in present for finding in self.findings] for present in studies])


def _present(truth: Truth) -> set[str]:
    return {finding for finding, has in truth.items() if has}


def _f1(support: np.ndarray, predicted: np.ndarray, matched: np.ndarray) -> np.ndarray:
    return 2 * matched / np.maximum(support + predicted, 1e-9)


class TermF1:
    def __init__(self, references: Sequence[ReportText], lexicon: Lexicon | None) -> None:
        self.references = references
        self.terms = cache(lambda text: Terms(text.raw, lexicon))

    def statistics(self, predictions: Sequence[ReportText]) -> np.ndarray:
        pairs = zip(predictions, self.references, strict=True)
        return np.array(
            [[self.terms(text).f1(self.terms(reference)) if text.words else 0, 1] for text, reference in pairs]
        )

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        return {"term_f1": totals[:, 0] / totals[:, 1]}


class FalseDenials:
    """The share of the references' findings that the reports deny, by name or by a blanket "the lungs are clear"."""

    def __init__(self, truths: Sequence[Truth], lexicon: Lexicon | None) -> None:
        self.truths = [_present(truth) - {NO_FINDING} for truth in truths]
        self.denied = cache(lambda text: denied_by(text.raw, lexicon))

    def statistics(self, predictions: Sequence[ReportText]) -> np.ndarray:
        pairs = zip(predictions, self.truths, strict=True)
        return np.array([[len(truth & self.denied(text)), len(truth)] for text, truth in pairs])

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        return {FALSE_DENIAL_RATE: totals[:, 0] / np.maximum(totals[:, 1], 1)}


def denied_by(report: str, lexicon: Lexicon | None) -> set[str]:
    """The findings that a report rules out and doesn't also state: "otherwise clear" denies no stated finding."""
    said = states(report, lexicon)
    normal = {subject for subject, state in said.items() if state == State.ABSENT}
    return ruled_out(normal) - (said.keys() - normal)
