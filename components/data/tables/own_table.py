"""What a user's own table says of each study, apart from its images: report, labels, attributes and split."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from glve_cedt.components.data.data_source import DataSource
from glve_cedt.components.data.ingestion.deidentification import Identity
from glve_cedt.components.data.labels import as_labels
from glve_cedt.components.data.records import Study
from glve_cedt.components.data.splits import hash_split, read_split_table, split_named
from glve_cedt.components.data.tables import headers, versions
from glve_cedt.components.data.tables.attributes import age_in_years, iso_dates, sex_named
from glve_cedt.components.data.tables.frames import FrameTable
from glve_cedt.components.data.tables.label_cells import NOT_A_LABEL, label_columns, state_named
from glve_cedt.components.data.tables.table import Columns, MissingColumn, Row, Table, read_table
from glve_cedt.infra.config.names import one_of
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.privacy import private_log
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import Workspace

TEXT = {"report": headers.REPORT, "impression": headers.IMPRESSION}
ATTRIBUTES = {
    "indication": ("indication", "clinical history", "history", "reason for exam"),
    "split": headers.SPLIT,
    "sex": headers.SEX,
    "age": headers.AGE,
    "date": headers.DATE,
    "site": ("site", "hospital", "institution", "institution name"),
}
# These columns are read only so that their values can be removed from the report.
IDENTITY = {
    "name": ("patient name", "name", "full name"),
    "given_name": ("first name", "given name", "forename", "patient first name"),
    "family_name": ("last name", "family name", "surname", "patient last name"),
    "birth_date": ("birth date", "date of birth", "dob", "patient birth date"),
}
KEYS = ("id", "patient", "accession", "frontal", "lateral", "images", "view")

BETWEEN_NUMBERS = re.compile(r"\s*[,;|\n]\s*|\s+[/&+]\s+")

log = logging.getLogger(__name__)


def own_columns(source: DataSource, keys: Columns) -> dict[str, Sequence[str]]:
    """The headers to look for: `keys` and the optional columns. A header from `--column` serves only that column."""
    mapped = _mapped(source)
    taken = set(map(headers.plain, mapped.values()))
    columns: dict[str, Sequence[str]] = {}
    for name, usual in {**keys, **TEXT, **ATTRIBUTES, **IDENTITY, **versions.COLUMNS, **label_columns()}.items():
        titles = [title for title in usual or [name] if headers.plain(title) not in taken]
        if name in mapped:
            titles.insert(0, mapped[name])
        columns[name] = titles or [f"no {name}"]  # an empty list would stand for the column's name, which is taken
    return columns


def read_own_table(path: Path, source: DataSource, keys: Columns, required: Collection[str]) -> Table:
    columns = own_columns(source, keys)
    try:
        table = read_table(path, columns, columns.keys() - required)
    except MissingColumn as error:
        raise InputError(f"{error} Or say which header it has: --column {error.name}=HEADER.") from None
    titles = [*table.used.values(), *table.ignored]
    for name, title in _mapped(source).items():
        if headers.plain(title) not in map(headers.plain, titles) and not source.shares_columns:
            raise InputError(f"--column {name}={title}: {path} has no such header. It has {', '.join(titles)}.")
    if table.used.keys().isdisjoint((*TEXT, *label_columns())):
        raise InputError(
            f"{path} has no column for report, and none that is named after a finding. Add one, or say which of "
            f"{', '.join(titles)} it is: --column report=HEADER."
        )
    studies = [row for row in table if row["id"] or row["accession"]]  # a row without an id may hold totals
    _drop_columns_that_are_no_labels(path, table, studies)
    log.info("%s: %s", path, table.columns_note())
    normalise_dates(path, table)
    for name, parse in (("sex", sex_named), ("age", age_in_years)):
        _warn_of_unread(path, name, [row for row in table if row[name] and parse(row[name]) in ("", None)])
    each_number = replace(table, rows=[own for row in table for own in _for_each_accession(row)])
    return replace(table, rows=versions.signed_rows(path, each_number))


def _for_each_accession(row: Row) -> list[Row]:
    """One report may be of several exams, whose numbers then share a cell."""
    numbers = [number for number in BETWEEN_NUMBERS.split(row["accession"]) if number]
    if len(numbers) < 2:
        return [row]
    is_also_the_id = row["id"] in (row["accession"], numbers[0])
    return [row.with_cells(accession=number, id=number if is_also_the_id else row["id"]) for number in numbers]


def identity_in(row: Row) -> Identity:
    names = (row["name"], f"{row['given_name']} {row['family_name']}".strip())
    return Identity(names, (row["patient"],), (row["birth_date"],))


def study_of(row: Row, id: str, patient: str, split: str) -> Study:
    return Study(
        id,
        patient,
        split,
        report=row["report"],
        impression=row["impression"],
        indication=row["indication"],
        labels=as_labels({name: state_named(row[name]) for name in row.keys() & label_columns().keys()}),
        sex=sex_named(row["sex"]),
        age=age_in_years(row["age"]),
        date=row["date"],
        site=row["site"],
    )


def own_splits(
    source: DataSource, workspace: Workspace, ids: Sequence[str], patients: Sequence[str], rows: Sequence[Row]
) -> list[str]:
    """Each study's split, or "" if a split file lacks it. An empty cell takes the patient's split, or else the hash."""
    if source.split:
        listed = read_split_table(local_copy(source.split, workspace))
        return [listed.get(id, "") for id in ids]
    stated = [split_named(row["split"], f"{source.address}, line {row.line}") if row["split"] else "" for row in rows]
    pairs = list(zip(patients, stated, strict=True))
    by_patient = {patient: split for patient, split in sorted(pairs) if split}
    return [split or by_patient.get(patient) or hash_split(patient) for patient, split in pairs]


def _mapped(source: DataSource) -> dict[str, str]:
    names = (*KEYS, *TEXT, *ATTRIBUTES, *IDENTITY, *versions.COLUMNS, *label_columns())
    mapped = {}
    for text in source.columns:
        name, _, title = text.partition("=")
        if not headers.plain(title):
            raise InputError(f"--column {text}: write it as NAME=HEADER, such as patient=MRN.")
        name = "_".join(name.lower().split())
        mapped[one_of("view" if name == "projection" else name, names, "column")] = title.strip()
    return mapped


def _drop_columns_that_are_no_labels(path: Path, table: Table, studies: Sequence[Row]) -> None:
    """Beside reports, a column such as `mass` may mean something else. One stray cell among labels is an error."""
    for name in [name for name in table.used if name in label_columns()]:
        filled = [row for row in studies if row[name]]
        strays = [row for row in filled if state_named(row[name]) == NOT_A_LABEL]
        if not strays:
            continue
        title = table.used[name]
        private_log.warning("The column %s holds %r.", title, strays[0][name][:40])
        fault = f"{path}, line {strays[0].line}: the column {title} holds no label, which is 1, 0, -1 or empty"
        if table.used.keys().isdisjoint(TEXT) or 2 * len(strays) <= len(filled):
            raise InputError(f"{fault}. Correct it, or rename the column.")
        log.warning("%s. Nor do most of its cells, so the column is ignored.", fault)
        del table.used[name]
        table.ignored[title] = strays[0][name]
        for row in table:
            row.pop(name, None)


def _warn_of_unread(path: Path | FrameTable, column: str, rows: Sequence[Row]) -> None:
    if rows:
        log.warning("%s: the %s of %d rows, such as line %d, is left unknown.", path, column, len(rows), rows[0].line)
        private_log.warning("That line has %r.", rows[0][column][:40])


def normalise_dates(path: Path | FrameTable, table: Table) -> None:
    dates, is_ambiguous = iso_dates({row["date"] for row in table} - {""})
    if is_ambiguous:
        log.warning("%s doesn't show if day or month comes first, so dates keep only their year. Use 2021-03-04.", path)
    _warn_of_unread(path, "date", [row for row in table if row["date"] and not dates[row["date"]]])
    for row in table:
        if row["date"]:
            row["date"] = dates[row["date"]]
