"""What the model said at the time against the signed reports: its scores, its broken bounds, and the disagreements.

A table of signed reports is joined to the logged studies by accession number or id.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from glve_cedt.components.data.data_source import DataSource
from glve_cedt.components.data.datasets.deidentification import KnownPatients
from glve_cedt.components.data.datasets.own_table import identity_in, read_own_table, study_of
from glve_cedt.components.data.datasets.parsed import Entry, ParsedSource, read_sections
from glve_cedt.components.data.records import ABSENT, PRESENT, Study
from glve_cedt.components.data.report_versions import UNSIGNED
from glve_cedt.components.data.table_io import ACCESSION_HEADERS, ID_HEADERS, PATIENT_HEADERS, Row
from glve_cedt.components.data.truth import BROADER_FINDING, NO_FINDING, relabelled, truth_of, whole_report_labels
from glve_cedt.components.evaluation.audit import Slice
from glve_cedt.components.evaluation.bootstrap import values_and_intervals
from glve_cedt.components.evaluation.finding_scores import FindingScorer, FindingTable, Tally
from glve_cedt.components.evaluation.subgroups import AGE_BANDS, AGE_EDGES, UNKNOWN
from glve_cedt.components.monitoring.log import PredictionLog
from glve_cedt.components.monitoring.logged_studies import STATES, LoggedStudies
from glve_cedt.components.monitoring.two_samples import share_test
from glve_cedt.components.reader.assessment import INDETERMINATE, NOT_ASSESSED, POSSIBLE
from glve_cedt.components.reader.calibration import bound_tests
from glve_cedt.components.text.finding_names import INCIDENTAL, MOST_URGENT_FIRST, by_urgency, noun
from glve_cedt.components.text.labeller.anatomy import ruled_out
from glve_cedt.components.text.labeller.labels import states
from glve_cedt.components.text.labeller.lexicon import Lexicon
from glve_cedt.components.text.wording import counted, listed, percentage
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import is_s3, remove
from glve_cedt.infra.storage.s3 import local_copy

KEYS = {
    "id": (*ID_HEADERS, "study instance uid"),
    "accession": ACCESSION_HEADERS,
    "patient": PATIENT_HEADERS,
}
MOST_SCORED = 50_000  # the newest
GROUPED_BY = ("month", "year", "station", "sex", "age", "projection")
FALSE_ALARMS = 0.05 / 12  # of one look at all the bounds. The reports change enough for a new look about once a month.
RESAMPLES, MOST_GROUPS = 200, 120
SCORE_OF = {ABSENT: "miss_rate", PRESENT: "invented_present", POSSIBLE: "invented_possible"}
RETIRED_AFTER = pd.Timedelta(days=30)  # without a study. A version's broken bounds are then no alarm any more.
# Each state that can be wrong, the worst first: its column, and what is added to the finding's name there.
FAULTS = {
    ABSENT: ("denied", ""),
    PRESENT: ("invented", ""),
    INDETERMINATE: ("missed", ""),
    NOT_ASSESSED: ("missed", " (not assessed)"),
    POSSIBLE: ("invented", " (possible)"),
}
SENTENCE_BREAK = re.compile(r"(?<=[.?!])\s+|\n")
LONGEST_QUOTE = 300


@dataclass(frozen=True)
class Signed:
    rows: np.ndarray  # of the log, ascending
    studies: list[Study]  # each under the table's own accession number or id
    unsigned: int
    left_out: dict[str, int]  # logged studies and the table's rows, by reason
    lexicon: Lexicon | None = None  # that they were labelled with

    @property
    def failure(self) -> str:
        """Why the reports check nothing, if they don't."""
        if not self.studies:
            return f"No logged study has a signed report that can be used{_causes(self.left_out)}."
        if not any(study.labels or whole_report_labels(study) for study in self.studies):
            return "The labeller can read none of the signed reports. Add label columns."
        return ""


def join_reports(
    table: str, columns: Sequence[str], logged: LoggedStudies, log: PredictionLog, lexicon: Lexicon | None
) -> Signed:
    """Their text is labelled in memory, and no cache keeps it."""
    path = local_copy(table, log.workspace)
    try:
        rows = read_own_table(path, DataSource("studies", table, columns=tuple(columns)), KEYS, ())
    finally:
        if is_s3(table):
            remove(path)
    if rows.used.keys().isdisjoint(("id", "accession")):
        raise InputError(f"{table} has no column for accession or id. Add one, or pass --column accession=HEADER.")
    matches, left_out = _matches(rows.rows, logged, log)
    if not matches:
        raise InputError(
            f"No row of {table} joined a logged study{_causes(left_out)}. "
            "Its accession numbers and patients must be written as in the images' headers."
        )
    patients = KnownPatients(
        (str(place), identity_in(row)) for place, candidates in matches.items() for row in candidates
    )
    parsed, called = ParsedSource(whole_reports=True, patients=patients), {}
    for place, candidates in matches.items():
        studies = {study_of(row, str(place), str(place), "") for row in candidates}
        studies = {study for study in studies if study.report or study.impression or study.labels}
        if unsigned := max(row[UNSIGNED] for row in candidates):
            left_out[unsigned] += 1
        elif len({(study.report, study.impression, study.labels) for study in studies}) > 1:
            left_out["conflicting reports"] += 1
        elif studies:
            parsed.entries.append(Entry(studies.pop(), ()))
            called[place] = candidates[0]["accession"] or candidates[0]["id"]
    without_report = len(logged) - len(called) - left_out["conflicting reports"]
    parsed.entries.sort(key=lambda entry: int(entry.study.id))
    left_out[f"older than the newest {MOST_SCORED:,}"] = len(parsed.entries[:-MOST_SCORED])
    parsed.entries = parsed.entries[-MOST_SCORED:]
    read_sections(parsed, workspace=None)
    left_out.update(item.reason for item in parsed.excluded)
    places = [int(entry.study.id) for entry in parsed.entries]
    signed = [replace(entry.study, id=called[place]) for entry, place in zip(parsed.entries, places, strict=True)]
    if lexicon:
        signed = [relabelled(study, lexicon) for study in signed]
    return Signed(np.array(places, int), signed, without_report, dict(+left_out), lexicon)


def _causes(left_out: Mapping[str, int]) -> str:
    return f" ({counted(left_out)})" if left_out else ""


def _matches(
    rows: Sequence[Row], logged: LoggedStudies, log: PredictionLog
) -> tuple[dict[int, list[Row]], Counter[str]]:
    """The table's rows for each logged study. A report never goes to another patient than its own."""
    hashes = [{name: log.hashed(row[name]) for name in KEYS} for row in rows]
    places = {}
    for name, columns in {"accession": ("accession", "study"), "id": ("study", "accession")}.items():
        # Some tables have accession numbers under `id`, so a column that matches nothing is taken for the other.
        wanted = {hashed[name] for hashed in hashes} - {""}
        places[name] = _places(logged.facts[columns[0]], wanted) or _places(logged.facts[columns[1]], wanted)
    patients = logged.facts["patient"].to_numpy()
    matches = defaultdict(list)
    left_out: dict[int, str] = {}  # by line
    for row, hashed in zip(rows, hashes, strict=True):
        found = places["accession"].get(hashed["accession"]) or places["id"].get(hashed["id"])
        own = [place for place in found or () if not hashed["patient"] or patients[place] in ("", hashed["patient"])]
        if not found:
            left_out.setdefault(row.line, "report of no logged study")
        elif not own:
            left_out[row.line] = "report of another patient"
        elif len({patients[place] for place in own}) > 1:
            left_out[row.line] = "number shared by several patients"
        else:
            for place in own:
                matches[place].append(row)
    joined = {row.line for own in matches.values() for row in own}  # a line may have several accession numbers
    return matches, Counter(reason for line, reason in left_out.items() if line not in joined)


def _places(column: pd.Series, wanted: set[str]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for place, value in column[column.isin(wanted)].items():
        places[value].append(place)
    return places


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

    def breaches(self, window: int) -> list[Breach]:
        """For each version, finding and score, the clearest test that fails, with Bonferroni's correction over all."""
        tests = [
            test for among, own in _newest(np.arange(len(self.ids)), window).items() for test in self._falls(among, own)
        ]
        stations = self.groups("station")
        for version, rows in self.facts.groupby("version", observed=True).indices.items():
            parts = {"all signed studies": rows, **_newest(rows, window)}
            if len(stations) > 1:
                parts |= {f"the studies of {name}": np.intersect1d(own, rows) for name, own in stations.items()}
            tests += self._bounds(version, parts)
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

    def _bounds(self, version: str, parts: Mapping[str, np.ndarray]) -> Iterator[tuple[float, Breach]]:
        (model, bounds), facts = self.logged.versions[version], self.logged.facts
        is_in_use = facts["logged_at"].max() - facts["logged_at"][facts["version"] == version].max() < RETIRED_AFTER
        whose = f" that {model} read" if len(self.logged.versions) > 1 else ""
        for among, rows in parts.items():
            if not len(rows):
                continue
            arrays = self.truth[rows], self.states[rows], self.patients[rows]
            for test in bound_tests(self.findings, *arrays, bounds):
                text = f"Among {among}{whose}, for {noun(test.finding)}, {test.text}."
                score = SCORE_OF[test.state]
                yield test.p_value, Breach(test.finding, score, among, test.share, test.bound, text, model, is_in_use)

    def _falls(self, among: str, newest: np.ndarray) -> Iterator[tuple[float, Breach]]:
        """A finding that is never denied has no bound to break, but the model can still stop finding it."""
        sides = self._one_each(np.arange(newest[0])), self._one_each(newest)
        model = self.facts["model"].iloc[-1]
        for column, finding in enumerate(self.findings):
            before, after = (self.stated[rows[self.truth[rows, column] == 1], column].astype(float) for rows in sides)
            if len(before) and len(after) and after.mean() < before.mean():
                text = f"Among {among}, {percentage(after.mean())} of the cases of {noun(finding)} are found"
                text += f", and before them {percentage(before.mean())}."
                breach = Breach(finding, "sensitivity", among, after.mean(), before.mean(), text, model)
                yield share_test(before, after), breach


def _newest(rows: np.ndarray, window: int) -> dict[str, np.ndarray]:
    return {f"the newest {size} signed studies": rows[-size:] for size in (window, 3 * window) if size < len(rows)}


class Disagreement(NamedTuple):
    study: str
    date: str
    station: str
    version: str
    denied: str  # the findings, with semicolons between them
    invented: str
    missed: str
    signed: str  # the signed report's sentences on those findings


class Fault(NamedTuple):
    """Sorted, the worst comes first."""

    is_incidental: bool
    gravity: int
    urgency: int
    finding: str
    state: str


def disagreements(agreement: Agreement, signed: Signed) -> list[Disagreement]:
    """One for each study, in the order of their worst faults."""
    urgency = {finding: place for place, finding in enumerate(by_urgency(agreement.findings))}
    is_wrong = np.where(agreement.stated, agreement.truth == 0, agreement.truth == 1)
    by_row: dict[int, list[Fault]] = {}
    for row, column in np.argwhere(is_wrong).tolist():
        finding, state = agreement.findings[column], str(agreement.states[row, column])
        fault = Fault(finding in INCIDENTAL, list(FAULTS).index(state), urgency[finding], finding, state)
        by_row.setdefault(row, []).append(fault)
    facts = agreement.facts
    known = list(zip(facts["date"].dt.strftime("%Y-%m-%d"), facts["station"], facts["model"], strict=True))
    entries = []
    for row in sorted(by_row, key=lambda row: min(by_row[row])):
        study, faults = signed.studies[row], sorted(by_row[row])
        named: dict[str, list[str]] = {"denied": [], "invented": [], "missed": []}
        for fault in faults:
            kind, ending = FAULTS[fault.state]
            named[kind].append(noun(fault.finding) + ending)
        quoted = " ".join(dict.fromkeys(_evidence(study, faults, signed.lexicon)))
        findings = {kind: "; ".join(names) for kind, names in named.items()}
        entries.append(Disagreement(study.id, *known[row], **findings, signed=quoted))
    return entries


def _evidence(study: Study, faults: Sequence[Fault], lexicon: Lexicon | None) -> Iterator[str]:
    """For each finding, the first sentence that says otherwise than the model, or else what the truth rests on."""
    texts = filter(None, map(str.strip, SENTENCE_BREAK.split(f"{study.report}\n{study.impression}")))
    stating: dict[str, str] = {}
    denying: dict[str, str] = {}
    for text in reversed(list(texts)):
        said = states(text, lexicon)
        stating |= {subject: text for subject, state in said.items() if state != ABSENT}
        denying |= dict.fromkeys(ruled_out(subject for subject, state in said.items() if state == ABSENT), text)
    labels, unmentioned = dict(study.labels), []
    for *_, finding, state in faults:
        is_invented = state in (PRESENT, POSSIBLE)
        sentence = (denying if is_invented else stating).get(BROADER_FINDING.get(finding, finding))
        if sentence:
            yield f"“{sentence[:LONGEST_QUOTE]}”"
        elif is_invented and finding not in labels and (stating or denying):
            unmentioned.append(noun(finding))
        else:
            yield f"Its labels have {noun(finding)} as {'absent' if is_invented else 'present'}."
    if unmentioned:
        yield f"It doesn't mention {listed(unmentioned, 'or')}."
