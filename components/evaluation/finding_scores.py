"""A model's findings against the truth: each finding's scores, those over all findings, and their tally.

Runs, audits and the gate share them. Any subset of the studies can be scored.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from glve_cedt.components.data.records import ABSENT, PRESENT, Study, as_labels, not_absent
from glve_cedt.components.data.truth import BROADER_FINDING, NO_FINDING, relabelled, truth_of
from glve_cedt.components.evaluation.bootstrap import Estimate, Estimator, Interval, numbered
from glve_cedt.components.evaluation.clinical import MACRO_MIN_SUPPORT, denied_by
from glve_cedt.components.inference.prediction import GROUNDED, NOTHING_DECIDED, Prediction
from glve_cedt.components.reader.assessment import INDETERMINATE, NOT_ASSESSED, POSSIBLE, Assessments
from glve_cedt.components.text.labeller.labels import FINDINGS, states
from glve_cedt.components.text.labeller.lexicon import Lexicon
from glve_cedt.components.text.overlap import f1_score
from glve_cedt.components.text.sentences import sentences

SCORES = (
    "auroc",
    "average_precision",
    "sensitivity",
    "specificity",
    "f1",
    "false_denial_rate",
    "miss_rate",
    "decided_share",
    "calibration_error",
)
PRECISIONS = ("present_precision", "possible_precision")
MIN_POSITIVES = 5  # for a finding to count in the mean AUROC


@dataclass(frozen=True)
class FindingTable:
    """The truth and a model's predictions side by side, with a row for each study and a column for each finding."""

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


@dataclass(frozen=True)
class FindingScores:
    positives: int
    negatives: int
    assessed: int  # of those studies. The others count as neither stated nor denied.
    estimates: dict[str, Estimate]  # those of SCORES that exist

    def to_json(self) -> dict[str, Any]:
        document: dict[str, Any] = {"positives": self.positives, "negatives": self.negatives, "assessed": self.assessed}
        for name in SCORES:
            document |= dict.fromkeys((name, f"{name}_low", f"{name}_high"))
            if estimate := self.estimates.get(name):
                interval = estimate.interval
                document |= {name: estimate.value, f"{name}_low": interval.low, f"{name}_high": interval.high}
        return document


Findings = dict[str, FindingScores]


class FindingScorer:
    """`rows` is a mask of the studies. All scores share their resamples of patients, so any two can be compared."""

    def __init__(self, table: FindingTable, resamples: int) -> None:
        self.table, self.estimator = table, Estimator(table.patients, resamples)
        self.all_rows = np.ones(len(table.patients), bool)
        self.present, self.possible, self.denied = (table.states == state for state in (PRESENT, POSSIBLE, ABSENT))
        self.stated, self.decided = self.present | self.possible, self.present | self.denied
        self.true, self.false = table.truth == 1, table.truth == 0
        self.known = self.true | self.false
        self.assessed = table.states != NOT_ASSESSED
        # A finding that is never denied would dilute a miss rate.
        self.deniable = self.assessed & self.denied.any(axis=0)

    @classmethod
    def of(
        cls, studies: Sequence[Study], predictions: Sequence[Prediction], lexicon: Lexicon | None, resamples: int
    ) -> "FindingScorer":
        return cls(FindingTable.of(studies, predictions, lexicon), resamples)

    @cached_property
    def outcomes(self) -> dict[str, np.ndarray]:
        """Masks [study, finding] of what the reports make of each finding that is true or stated."""
        return {
            "denied": self.true & self.denied,
            "invented": self.false & self.stated,
            "unmentioned": self.true & ~self.stated & ~self.denied,
            "found": self.true & self.stated,
            "unchecked": ~self.known & self.stated,
        }

    def by_finding(self, rows: np.ndarray) -> Findings:
        return {name: self._finding_scores(column, rows) for name, column in self.table.scored.items()}

    def overall(self, rows: np.ndarray, findings: Findings) -> dict[str, Estimate]:
        """`findings` are the scores `by_finding` of the same rows."""
        table = self.table
        averaged = [name for name in findings if name in table.labelled] or list(findings)
        ranked = [findings[name] for name in averaged if "auroc" in findings[name].estimates]
        areas = [scores.estimates["auroc"] for scores in ranked if scores.positives >= MIN_POSITIVES]
        common = [name for name in findings if name in FINDINGS and findings[name].positives >= MACRO_MIN_SUPPORT]
        f1s = [self._f1(table.findings.index(name), rows) for name in common]
        scores = {
            "mean_auroc": Estimate.mean(areas) if areas else None,
            "macro_f1": Estimate.mean(f1s) if f1s else None,
            **self.false_alarms(rows),
        }
        if table.is_grounded:
            scores["miss_rate"] = self.share(self.denied, self.true & self.deniable, rows)
            scores |= self.of_the_states(rows)
        return {name: estimate for name, estimate in scores.items() if estimate}

    def micro_f1(self, stated: np.ndarray | None = None) -> Estimate | None:
        """Of the model's statements or, for a control, of the chances in `stated` that each finding is stated."""
        stated = self.known * (self.stated if stated is None else stated).astype(float)
        return self.estimator.share((self.true * stated).sum(axis=1), (self.true + stated).sum(axis=1), f1_score)

    def false_alarms(self, rows: np.ndarray) -> dict[str, Estimate]:
        """Of the studies that have no finding, the share for which one is stated."""
        share = self.estimator.share(self.stated.any(axis=1), rows & ~self.true.any(axis=1))
        return {"false_alarm_share": share} if share else {}

    def share(self, part: np.ndarray, whole: np.ndarray, rows: np.ndarray) -> Estimate | None:
        """Of the pairs of a study and a finding in the mask `whole`, the share that is in `part`."""
        return self.estimator.share((part & whole).sum(axis=1), rows * whole.sum(axis=1))

    def of_the_states(self, rows: np.ndarray) -> dict[str, Estimate]:
        """A pair of a study and a finding whose truth is unknown counts only as decided or not."""
        scores = {
            "present_precision": self.share(self.true, self.present & self.known, rows),
            "possible_precision": self.share(self.true, self.possible & self.known, rows),
            "stated_recall": self.share(self.stated, self.true, rows),
            "decided_share": self.share(self.decided, self.assessed, rows),
        }
        return {name: estimate for name, estimate in scores.items() if estimate}

    def _finding_scores(self, column: int, rows: np.ndarray) -> FindingScores:
        truth, probabilities = self.table.truth[:, column], self.table.probabilities[:, column]
        stated, denied = self.stated[:, column], self.denied[:, column]
        positive, negative = rows & (truth == 1), rows & (truth == 0)
        assessed = (positive | negative) & self.assessed[:, column]
        share = self.estimator.share
        auroc, average_precision = self.estimator.ranking(probabilities, positive, negative) or (None, None)
        scores = {
            "auroc": auroc,
            "average_precision": average_precision,
            "sensitivity": share(stated, positive),
            "specificity": share(~stated, negative),
            "f1": self._f1(column, rows) if (positive & assessed).any() else None,
            "false_denial_rate": share(denied, positive),
            "miss_rate": share(denied, positive & assessed),  # what findings.max_miss bounds
            "decided_share": share(self.decided[:, column], assessed),
            "calibration_error": self.estimator.calibration_error(probabilities, truth, rows),
        }
        estimates = {name: estimate for name, estimate in scores.items() if estimate}
        return FindingScores(int(positive.sum()), int(negative.sum()), int(assessed.sum()), estimates)

    def _f1(self, column: int, rows: np.ndarray) -> Estimate:
        """The finding must have a positive among the rows."""
        positive, stated = rows & self.true[:, column], rows & self.stated[:, column] & self.known[:, column]
        f1 = self.estimator.share(positive & stated, positive.astype(int) + stated, f1_score)
        assert f1
        return f1


@dataclass(frozen=True)
class Share:
    part: int
    whole: int
    interval: Interval | None  # None for a share of nothing

    @classmethod
    def of(cls, estimate: Estimate | None) -> "Share":
        if not estimate:
            return cls(0, 0, None)
        return cls(round(estimate.value * estimate.size), round(estimate.size), estimate.interval)

    @property
    def value(self) -> float:
        return self.part / max(self.whole, 1)


class FindingCounts(NamedTuple):
    true: int
    found: int
    denied: int
    invented: int
    assessed: bool


def counted_masks(scorer: FindingScorer) -> dict[str, np.ndarray]:
    """A mask [study, finding] for each count of FindingCounts, in its order."""
    return {"true": scorer.true} | {name: scorer.outcomes[name] for name in ("found", "denied", "invented")}


@dataclass(frozen=True)
class Tally:
    """It counts pairs of a study and a finding whose truth is known. Only the last two shares are of studies."""

    found: Share  # of the true findings, those that are stated as present or possible
    denied: Share  # of the true findings, those that are called absent
    invented_present: Share  # of the findings that are called present, those that are not true
    invented_possible: Share
    false_alarms: Share  # of the studies without a known finding, those for which one is stated
    unread: Share
    by_finding: dict[str, FindingCounts]  # those that are true or stated in some study
    known: list[str]  # the findings whose truth is known for some study
    unchecked: dict[str, int]  # by finding, how often it is stated where its truth is unknown
    alarms: dict[str, int]  # by finding, how often it is stated in the studies without a known finding

    @classmethod
    def of(cls, scorer: FindingScorer) -> "Tally":
        table = scorer.table

        def counted(mask: np.ndarray) -> dict[str, int]:
            return {name: count for name, count in zip(table.findings, mask.sum(axis=0).tolist(), strict=True) if count}

        counts = np.array([mask.sum(axis=0) for mask in counted_masks(scorer).values()]).T.tolist()
        assessed = scorer.assessed.any(axis=0).tolist()
        return cls(
            **{name: Share.of(estimate) for name, estimate in share_estimates(scorer).items()},
            by_finding={
                name: FindingCounts(*row, is_assessed)  # type: ignore[call-arg]
                for name, row, is_assessed in zip(table.findings, counts, assessed, strict=True)
                if any(row)
            },
            known=list(table.scored),
            unchecked=counted(scorer.outcomes["unchecked"]),
            alarms=counted(scorer.stated[~scorer.true.any(axis=1)]),
        )


def share_estimates(scorer: FindingScorer) -> dict[str, Estimate | None]:
    """The shares of a Tally."""
    rows = scorer.all_rows
    return {
        "found": scorer.share(scorer.stated, scorer.true, rows),
        "denied": scorer.share(scorer.denied, scorer.true, rows),
        "invented_present": scorer.share(scorer.false, scorer.present & scorer.known, rows),
        "invented_possible": scorer.share(scorer.false, scorer.possible & scorer.known, rows),
        "false_alarms": scorer.false_alarms(rows).get("false_alarm_share"),
        "unread": scorer.estimator.share(~scorer.assessed.any(axis=1), rows),
    }


def report_shares(predictions: Sequence[Prediction]) -> dict[str, float]:
    """How many studies a model has left unread, and how much of its grounded reports its writer has worded.

    `writer_share` is missing for a model whose writer doesn't draft this style, or that has none.
    """
    shares = {}
    if predictions[0].states:
        shares["unread_share"] = sum(bool(prediction.unread) for prediction in predictions) / len(predictions)
    drafted = [prediction for prediction in predictions if prediction.drafted is not None]
    texts = [prediction.sections["findings"] for prediction in drafted]
    if total := sum(len(sentences(text)) for text in texts if text != NOTHING_DECIDED):
        shares["writer_share"] = sum(prediction.drafted or 0 for prediction in drafted) / total
    return shares
