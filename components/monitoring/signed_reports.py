"""A table of signed reports, joined to the logged studies by accession number or id."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from glve_cedt.components.data.data_source import DataSource
from glve_cedt.components.data.ingestion.deidentification import KnownPatients
from glve_cedt.components.data.ingestion.parsed import Entry, ParsedSource
from glve_cedt.components.data.ingestion.report_text import read_sections
from glve_cedt.components.data.records import Study
from glve_cedt.components.data.tables import headers
from glve_cedt.components.data.tables.own_table import identity_in, read_own_table, study_of
from glve_cedt.components.data.tables.table import Row
from glve_cedt.components.data.tables.versions import UNSIGNED
from glve_cedt.components.data.truth import relabelled, whole_report_labels
from glve_cedt.components.monitoring.log import PredictionLog
from glve_cedt.components.monitoring.logged_studies import LoggedStudies
from glve_cedt.components.text.labeller.lexicon import Lexicon
from glve_cedt.components.text.wording import counted
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.addresses import is_s3
from glve_cedt.infra.storage.files import remove
from glve_cedt.infra.storage.s3 import local_copy

KEYS = {"id": (*headers.ID, "study instance uid"), "accession": headers.ACCESSION, "patient": headers.PATIENT}
MOST_SCORED = 50_000  # the newest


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
