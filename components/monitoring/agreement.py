"""What the model said at the time against the signed reports: scores, broken bounds, and the disagreements."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtr

from glve_cedt.components.data.truth import truth_of
from glve_cedt.components.evaluation.audit.audit import Slice
from glve_cedt.components.evaluation.audit.groups import AGE_BANDS, AGE_EDGES, UNKNOWN
from glve_cedt.components.evaluation.findings.estimates import values_and_intervals
from glve_cedt.components.evaluation.findings.scores import FindingScorer
from glve_cedt.components.evaluation.findings.table import FindingTable
from glve_cedt.components.evaluation.findings.tally import Tally
from glve_cedt.components.monitoring.logged_studies import STATES, LoggedStudies
from glve_cedt.components.monitoring.signed_reports import Signed
from glve_cedt.components.monitoring.two_samples import LEAST_SHARE, share_test
from glve_cedt.components.reader.assessment import Calibration
from glve_cedt.components.writer.editor.finding_names import INCIDENTAL, by_urgency, noun

GROUPED_BY = ("month", "year", "station", "sex", "age", "projection")
FALSE_ALARMS = 0.05 / 12  # of one look at all the bounds. The reports change enough for a new look about once a month.
RESAMPLES, MOST_GROUPS = 200, 120
ALL_FINDINGS = "all findings"


@dataclass(frozen=True)
class Scores(Slice):
    tally: Tally


@dataclass(frozen=True)
class Breach:
    finding: str  # or ALL_FINDINGS
    score: str
    among: str
    value: float
    bound: float
    text: str


class Disagreement(NamedTuple):
    study: str
    date: str
    station: str
    finding: str
    model: str  # its state
    probability: float | None
    signed: str  # present or absent


class Agreement:
    def __init__(self, logged: LoggedStudies, signed: Signed) -> None:
        self.findings, self.ids = logged.findings, [study.id for study in signed.studies]
        self.facts = logged.facts.iloc[signed.rows].reset_index(drop=True)
        self.patients, self.truth = logged.patients()[signed.rows], truth_of(signed.studies, logged.findings)
        self.probabilities, self.states = (
            logged.probabilities[signed.rows].astype(float),
            np.array(STATES)[logged.states[signed.rows]],
        )
        self.labelled = frozenset(name for study in signed.studies for name, _ in study.labels)
        self.scorer = self._scorer(np.arange(len(self.ids)))

    def scores(self, rows: np.ndarray | None = None) -> Scores:
        scorer = self.scorer if rows is None else self._scorer(rows)
        findings = scorer.by_finding(scorer.all_rows)
        values, intervals = values_and_intervals(scorer.overall(scorer.all_rows, findings))
        documents = {name: scores.to_json() for name, scores in findings.items()}
        return Scores(len(scorer.all_rows), values, intervals, documents, Tally.of(scorer))

    def groups(self, attribute: str) -> dict[str, np.ndarray]:
        """The rows of each value, in order. Past MOST_GROUPS, the last months or the largest groups are kept."""
        facts = self.facts
        if attribute in ("month", "year"):
            values = facts["date"].dt.strftime("%Y-%m" if attribute == "month" else "%Y")
        elif attribute == "age":
            values = (
                pd.cut(facts["age"], [*AGE_EDGES, np.inf], right=False, labels=AGE_BANDS).astype(object).fillna(UNKNOWN)
            )
        else:
            values = facts[attribute].astype(str).replace("", UNKNOWN)
        groups = dict(sorted(values.groupby(values).indices.items()))
        order = list(groups) if attribute == "month" else sorted(groups, key=lambda value: len(groups[value]))
        return {value: rows for value, rows in groups.items() if value in order[-MOST_GROUPS:]}

    def breaches(self, calibration: Calibration, window: int) -> list[Breach]:
        """For each finding and score, the clearest of the tests that fail, with Bonferroni's correction over all."""
        rows = np.arange(len(self.ids))
        newest = {
            f"the newest {size} signed studies": rows[-size:] for size in (window, 3 * window) if size < len(rows)
        }
        parts = {"all signed studies": rows, **newest}
        if len(stations := self.groups("station")) > 1:
            parts |= {f"the studies of {name}": own for name, own in stations.items()}
        tests = [test for among, own in parts.items() for test in self._bounds(among, self._one_each(own), calibration)]
        tests += [test for among, own in newest.items() for test in self._falls(among, own)]
        found: dict[tuple[str, str], Breach] = {}
        for p_value, breach in sorted(tests, key=lambda test: test[0]):
            if p_value < FALSE_ALARMS / len(tests):
                found.setdefault((breach.finding, breach.score), breach)
        return list(found.values())

    def disagreements(self) -> list[Disagreement]:
        """Worst first: denied findings, invented `present` ones, unmentioned ones, and then the incidental."""
        scorer, true, false = self.scorer, self.truth == 1, self.truth == 0
        kinds = (true & scorer.denied, false & scorer.present, true & scorer.assessed & ~scorer.stated & ~scorer.denied)
        urgency = {finding: place for place, finding in enumerate(by_urgency(self.findings))}
        dates, stations = self.facts["date"].dt.strftime("%Y-%m-%d").tolist(), self.facts["station"].tolist()
        ranked = []
        for kind, mask in enumerate(kinds):
            for row, column in zip(*mask.nonzero(), strict=True):
                finding, chance = self.findings[column], round(float(self.probabilities[row, column]), 3)
                signed, error = ("present", 1 - chance) if true[row, column] else ("absent", chance)
                entry = Disagreement(
                    self.ids[row], dates[row], stations[row], finding, str(self.states[row, column]), chance, signed
                )
                ranked.append(((finding in INCIDENTAL, kind, urgency[finding], -error), entry))
        return [entry for _, entry in sorted(ranked, key=lambda pair: pair[0])]

    def _scorer(self, rows: np.ndarray) -> FindingScorer:
        patients = np.unique(self.patients[rows], return_inverse=True)[1]
        table = FindingTable(
            self.findings, self.labelled, True, patients, self.truth[rows], self.probabilities[rows], self.states[rows]
        )
        return FindingScorer(table, RESAMPLES)

    def _one_each(self, rows: np.ndarray) -> np.ndarray:
        """Each patient's last study, since the tests take their studies to be independent."""
        return rows[::-1][np.unique(self.patients[rows[::-1]], return_index=True)[1]]

    def _bounds(self, among: str, rows: np.ndarray, calibration: Calibration) -> Iterator[tuple[float, Breach]]:
        scorer, true, known = self.scorer, self.truth[rows] == 1, ~np.isnan(self.truth[rows])
        # For each score: what is counted, which of those are faults, the largest share of faults, and their wording.
        bounds: Mapping[str, tuple[np.ndarray, np.ndarray, float, str]] = {
            "miss_rate": (
                true & scorer.assessed[rows],
                scorer.denied[rows],
                calibration.max_miss,
                "true ones are denied",
            ),
            "invented_present": (
                known & scorer.present[rows],
                ~true,
                1 - calibration.present_at,
                "called present are invented",
            ),
            "invented_possible": (
                known & scorer.possible[rows],
                ~true,
                1 - calibration.possible_at,
                "called possible are invented",
            ),
        }
        for score, (counted, is_fault, bound, wording) in bounds.items():
            totals, faults = counted.sum(axis=0).tolist(), (counted & is_fault).sum(axis=0).tolist()
            columns: Sequence[tuple[str, int, int]] = [
                *zip(self.findings, totals, faults, strict=True),
                (ALL_FINDINGS, sum(totals), sum(faults)),
            ]
            for finding, total, wrong in columns:
                if total:
                    p_value = (
                        float(bdtr(total - wrong, total, 1 - bound)) if wrong / total >= bound + LEAST_SHARE else 1.0
                    )
                    text = (
                        f"Among {among}, for {noun(finding)}, {wrong} of {total} {wording}. The bound is {bound:.0%}."
                    )
                    yield p_value, Breach(finding, score, among, wrong / total, bound, text)

    def _falls(self, among: str, newest: np.ndarray) -> Iterator[tuple[float, Breach]]:
        """A finding that is never denied has no bound to break, but the model can still stop finding it."""
        sides = self._one_each(np.arange(newest[0])), self._one_each(newest)
        for column, finding in enumerate(self.findings):
            before, after = (
                self.scorer.stated[rows[self.truth[rows, column] == 1], column].astype(float) for rows in sides
            )
            if len(before) and len(after) and after.mean() < before.mean():
                text = f"Among {among}, {after.mean():.0%} of the cases of {noun(finding)} are found"
                text += f", and before them {before.mean():.0%}."
                yield (
                    share_test(before, after),
                    Breach(finding, "sensitivity", among, after.mean(), before.mean(), text),
                )
