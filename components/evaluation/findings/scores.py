"""The findings scorer: each finding's scores, and those over all findings, on any subset of the studies."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from glve_cedt.components.data.labels import ABSENT, PRESENT
from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.findings.estimates import Estimate, Estimator
from glve_cedt.components.evaluation.findings.table import FindingTable
from glve_cedt.components.evaluation.metrics.clinical import MACRO_MIN_SUPPORT
from glve_cedt.components.inference.prediction import Prediction
from glve_cedt.components.reader.states import NOT_ASSESSED, POSSIBLE
from glve_cedt.components.text.labeller.labels import FINDINGS
from glve_cedt.components.text.labeller.lexicon import Lexicon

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
        true, false = self.table.truth == 1, self.table.truth == 0
        return {
            "denied": true & self.denied,
            "invented": false & self.stated,
            "unmentioned": true & ~self.stated & ~self.denied,
            "found": true & self.stated,
            "unchecked": ~(true | false) & self.stated,
        }

    def by_finding(self, rows: np.ndarray) -> Findings:
        return {name: self._finding_scores(column, rows) for name, column in self.table.scored.items()}

    def overall(self, rows: np.ndarray, findings: Findings) -> dict[str, Estimate]:
        """`findings` are the scores `by_finding` of the same rows."""
        table, share = self.table, self.estimator.share
        averaged = [name for name in findings if name in table.labelled] or list(findings)
        ranked = [findings[name] for name in averaged if "auroc" in findings[name].estimates]
        areas = [scores.estimates["auroc"] for scores in ranked if scores.positives >= MIN_POSITIVES]
        common = [name for name in findings if name in FINDINGS and findings[name].positives >= MACRO_MIN_SUPPORT]
        f1s = [self._f1(table.findings.index(name), rows) for name in common]
        positive = table.truth == 1
        scores = {
            "mean_auroc": Estimate.mean(areas) if areas else None,
            "macro_f1": Estimate.mean(f1s) if f1s else None,
            **self.false_alarms(rows),
        }
        if table.is_grounded:
            missed = self.outcomes["denied"]
            scores["miss_rate"] = share(missed.sum(axis=1), rows * (positive & self.deniable).sum(axis=1))
            scores |= self.of_the_states(rows)
        return {name: estimate for name, estimate in scores.items() if estimate}

    def micro_f1(self, stated: np.ndarray | None = None) -> Estimate | None:
        """Of the model's statements or, for a control, of the chances in `stated` that each finding is stated."""
        true, known = self.table.truth == 1, ~np.isnan(self.table.truth)
        stated = known * (self.stated if stated is None else stated).astype(float)
        return self.estimator.share(2 * (true * stated).sum(axis=1), (true + stated).sum(axis=1))

    def false_alarms(self, rows: np.ndarray) -> dict[str, Estimate]:
        """Of the studies that have no finding, the share for which one is stated."""
        share = self.estimator.share(self.stated.any(axis=1), rows & ~(self.table.truth == 1).any(axis=1))
        return {"false_alarm_share": share} if share else {}

    def of_the_states(self, rows: np.ndarray) -> dict[str, Estimate]:
        """Shares of the pairs of a study and a finding. A pair whose truth is unknown counts only as decided or not."""

        def share(part: np.ndarray, whole: np.ndarray) -> Estimate | None:
            return self.estimator.share((part & whole).sum(axis=1), rows * whole.sum(axis=1))

        positive, known = self.table.truth == 1, ~np.isnan(self.table.truth)
        scores = {
            "present_precision": share(positive, self.present & known),
            "possible_precision": share(positive, self.possible & known),
            "stated_recall": share(self.stated, positive),
            "decided_share": share(self.decided, self.assessed),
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
        truth = self.table.truth[:, column]
        positive, stated = rows & (truth == 1), rows & self.stated[:, column] & ~np.isnan(truth)
        f1 = self.estimator.share(2 * (positive & stated), positive.astype(int) + stated)
        assert f1
        return f1
