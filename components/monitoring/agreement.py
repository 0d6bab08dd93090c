"""What the model said at the time against the signed reports: its scores, and its broken bounds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glve_cedt.components.data.labels import ABSENT, PRESENT
from glve_cedt.components.data.truth import NO_FINDING, truth_of
from glve_cedt.components.evaluation.audit.audit import Slice
from glve_cedt.components.evaluation.audit.groups import AGE_BANDS, AGE_EDGES, UNKNOWN
from glve_cedt.components.evaluation.findings.estimates import values_and_intervals
from glve_cedt.components.evaluation.findings.scores import FindingScorer
from glve_cedt.components.evaluation.findings.table import FindingTable
from glve_cedt.components.evaluation.findings.tally import Tally
from glve_cedt.components.monitoring.logged_studies import STATES, LoggedStudies
from glve_cedt.components.monitoring.signed_reports import Signed
from glve_cedt.components.monitoring.two_samples import share_test
from glve_cedt.components.reader.bounds import bound_tests
from glve_cedt.components.reader.states import NOT_ASSESSED, POSSIBLE
from glve_cedt.components.text.finding_names import MOST_URGENT_FIRST, noun
from glve_cedt.components.text.wording import percentage

GROUPED_BY = ("month", "year", "station", "sex", "age", "projection")
FALSE_ALARMS = 0.05 / 12  # of one look at all the bounds. The reports change enough for a new look about once a month.
RESAMPLES, MOST_GROUPS = 200, 120
SCORE_OF = {ABSENT: "miss_rate", PRESENT: "invented_present", POSSIBLE: "invented_possible"}
RETIRED_AFTER = pd.Timedelta(days=30)  # without a study. A version's broken bounds are then no alarm any more.


@dataclass(frozen=True)
class Scores(Slice):
    tally: Tally


@dataclass(frozen=True)
class Breach:
    finding: str  # or `all findings`
    score: str
    among: str
    value: float
    bound: float
    text: str
    model: str
    is_alarm: bool = True


class Agreement:
    def __init__(self, logged: LoggedStudies, signed: Signed) -> None:
        self.logged, self.ids = logged, [study.id for study in signed.studies]
        self.labelled = frozenset(name for study in signed.studies for name, _ in study.labels)
        # A signed finding that no version knows still has a row among the disagreements.
        self.findings = tuple(
            dict.fromkeys([*logged.findings, *sorted(self.labelled - {NO_FINDING}), *MOST_URGENT_FIRST])
        )
        unknown = ((0, 0), (0, len(self.findings) - len(logged.findings)))
        self.facts = logged.facts.iloc[signed.rows].reset_index(drop=True)
        self.patients, self.truth = logged.patients()[signed.rows], truth_of(signed.studies, self.findings)
        self.probabilities = np.pad(logged.probabilities[signed.rows].astype(float), unknown, constant_values=np.nan)
        self.states = np.array(STATES)[
            np.pad(logged.states[signed.rows], unknown, constant_values=STATES.index(NOT_ASSESSED))
        ]
        self.stated = np.isin(self.states, [PRESENT, POSSIBLE])

    def scores(self, rows: np.ndarray | None = None) -> Scores:
        scorer = self._scorer(np.arange(len(self.ids)) if rows is None else rows)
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

    def breaches(self, usual_bounds: Mapping[str, float], window: int) -> list[Breach]:
        """For each version, finding and score, the clearest test that fails, with Bonferroni's correction over all."""
        tests = [
            test for among, own in _newest(np.arange(len(self.ids)), window).items() for test in self._falls(among, own)
        ]
        stations = self.groups("station")
        for version, rows in self.facts.groupby("version", observed=True).indices.items():
            parts = {"all signed studies": rows, **_newest(rows, window)}
            if len(stations) > 1:
                parts |= {f"the studies of {name}": np.intersect1d(own, rows) for name, own in stations.items()}
            tests += self._bounds(version, parts, usual_bounds)
        found: dict[tuple[str, str, str], Breach] = {}
        for p_value, breach in sorted(tests, key=lambda test: test[0]):
            if p_value < FALSE_ALARMS / len(tests):
                found.setdefault((breach.model, breach.finding, breach.score), breach)
        return list(found.values())

    def _scorer(self, rows: np.ndarray) -> FindingScorer:
        patients = np.unique(self.patients[rows], return_inverse=True)[1]
        table = FindingTable(
            self.findings, self.labelled, True, patients, self.truth[rows], self.probabilities[rows], self.states[rows]
        )
        return FindingScorer(table.only({*self.logged.findings, *self.labelled}), RESAMPLES)

    def _one_each(self, rows: np.ndarray) -> np.ndarray:
        """Each patient's last study, since the tests take their studies to be independent."""
        return rows[::-1][np.unique(self.patients[rows[::-1]], return_index=True)[1]]

    def _bounds(
        self, version: str, parts: Mapping[str, np.ndarray], usual_bounds: Mapping[str, float]
    ) -> Iterator[tuple[float, Breach]]:
        (model, bounds), facts = self.logged.versions[version], self.logged.facts
        is_in_use = facts["logged_at"].max() - facts["logged_at"][facts["version"] == version].max() < RETIRED_AFTER
        whose = f" that {model} read" if len(self.logged.versions) > 1 else ""
        for among, rows in parts.items():
            if not len(rows):
                continue
            arrays = self.truth[rows], self.states[rows], self.patients[rows]
            for test in bound_tests(self.findings, *arrays, bounds or usual_bounds):
                text = f"Among {among}{whose}, for {noun(test.finding)}, {test.text}."
                score = SCORE_OF[test.state]
                yield test.p_value, Breach(test.finding, score, among, test.share, test.bound, text, model, is_in_use)

    def _falls(self, among: str, newest: np.ndarray) -> Iterator[tuple[float, Breach]]:
        """A finding that is never denied has no bound to break, but the model can still stop finding it."""
        sides = self._one_each(np.arange(newest[0])), self._one_each(newest)
        for column, finding in enumerate(self.findings):
            before, after = (self.stated[rows[self.truth[rows, column] == 1], column].astype(float) for rows in sides)
            if len(before) and len(after) and after.mean() < before.mean():
                text = f"Among {among}, {percentage(after.mean())} of the cases of {noun(finding)} are found"
                text += f", and before them {percentage(before.mean())}."
                yield (
                    share_test(before, after),
                    Breach(
                        finding, "sensitivity", among, after.mean(), before.mean(), text, self.facts["model"].iloc[-1]
                    ),
                )


def _newest(rows: np.ndarray, window: int) -> dict[str, np.ndarray]:
    return {f"the newest {size} signed studies": rows[-size:] for size in (window, 3 * window) if size < len(rows)}
