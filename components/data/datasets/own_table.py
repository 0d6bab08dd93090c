"""A user's table of studies, as ingestion, prediction and monitoring read it: reports, labels, attributes, images."""

import logging
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from glve_cedt.components.data.cells import age_in_years, id_key, is_empty, iso_dates, sex_named
from glve_cedt.components.data.data_source import DataSource
from glve_cedt.components.data.datasets.deidentification import Identity
from glve_cedt.components.data.datasets.parsed import ImageFile
from glve_cedt.components.data.images.loading import SUFFIXES
from glve_cedt.components.data.images.views import is_other_view, preference, projection_named, stated
from glve_cedt.components.data.records import ABSENT, NIH_LABELS, PRESENT, UNCERTAIN, VIEWS, Study, as_labels
from glve_cedt.components.data.report_versions import VERSION_COLUMNS, signed_rows
from glve_cedt.components.data.splits import hash_split, read_split_table, split_named
from glve_cedt.components.data.table_io import (
    AGE_HEADERS,
    DATE_HEADERS,
    IMPRESSION_HEADERS,
    REPORT_HEADERS,
    SEX_HEADERS,
    SPLIT_HEADERS,
    VIEW_HEADERS,
    Columns,
    FrameTable,
    MissingColumn,
    Row,
    Table,
    plain,
    read_table,
)
from glve_cedt.components.text.labeller.labels import FINDINGS
from glve_cedt.components.text.labeller.lexicon import load_lexicon
from glve_cedt.infra.errors import InputError, one_of
from glve_cedt.infra.privacy import private_log
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import Workspace

NOT_A_LABEL = "not a label"
OTHER_NAMES = {"airspace opacity": "lung_opacity", "oedema": "edema", "infiltrate": "infiltration", **NIH_LABELS}
STATE_SPELLINGS = {
    **dict.fromkeys(("1", "present", "positive", "yes", "y", "true"), PRESENT),
    **dict.fromkeys(("0", "absent", "negative", "no", "n", "false"), ABSENT),
    **dict.fromkeys(("-1", "−1", "uncertain"), UNCERTAIN),
}


@cache
def label_columns() -> dict[str, tuple[str, ...]]:
    """For each finding, the headers that its label column may have."""
    known = sorted({name for meaning in load_lexicon().meanings.values() for name in meaning.findings})
    columns: dict[str, tuple[str, ...]] = {name: (name,) for name in (*FINDINGS, *NIH_LABELS.values(), *known)}
    for title, finding in OTHER_NAMES.items():
        if plain(title) != plain(finding):
            columns[finding] += (title,)
    return columns


@lru_cache(maxsize=64)
def state_named(cell: str) -> str:
    """The state that a cell names, which may be NOT_A_LABEL, or "" for an empty cell."""
    with suppress(ValueError):
        cell = f"{float(cell.replace(',', '.')):g}"
    return STATE_SPELLINGS.get(cell.lower(), NOT_A_LABEL) if cell else ""


TEXT = {"report": REPORT_HEADERS, "impression": IMPRESSION_HEADERS}
ATTRIBUTES = {
    "indication": ("indication", "clinical history", "history", "reason for exam"),
    "split": SPLIT_HEADERS,
    "sex": SEX_HEADERS,
    "age": AGE_HEADERS,
    "date": DATE_HEADERS,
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
    taken = set(map(plain, mapped.values()))
    columns: dict[str, Sequence[str]] = {}
    for name, usual in {**keys, **TEXT, **ATTRIBUTES, **IDENTITY, **VERSION_COLUMNS, **label_columns()}.items():
        titles = [title for title in usual or [name] if plain(title) not in taken]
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
        if plain(title) not in map(plain, titles) and not source.shares_columns:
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
    return replace(table, rows=signed_rows(path, each_number))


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
    names = (*KEYS, *TEXT, *ATTRIBUTES, *IDENTITY, *VERSION_COLUMNS, *label_columns())
    mapped = {}
    for text in source.columns:
        name, _, title = text.partition("=")
        if not plain(title):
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


ENDINGS = ("", " path", " image", " file")
IMAGE_COLUMNS = {
    "frontal": tuple(view + ending for view in ("frontal", "front", "pa", "ap") for ending in ENDINGS),
    "lateral": tuple(view + ending for view in ("lateral", "lat") for ending in ENDINGS),
    "images": ("images", "image paths", "image path", "image", "paths", "path", "image 1", "image file"),
    "image 2": (),
    "view": VIEW_HEADERS,
    "modality": (),
    "body part": ("body part", "body part examined"),
}
SAME_IN_A_STUDY = ("id", "report", "impression", "split")
BETWEEN_PATHS = re.compile(r"[;|\n]|(?:(?<=\.[a-z]{3})|(?<=\.jpeg)),", re.IGNORECASE)  # a comma only after an extension


class StudyRows(NamedTuple):
    rows: list[Row]  # the preferred image's row comes first
    images: list[ImageFile]  # with their paths as the table gives them
    has_other_views: bool  # which are not among the `images`


def study_rows(path: Path | FrameTable, table: Table) -> list[StudyRows]:
    """Group the rows of a table that was read with IMAGE_COLUMNS by study.

    A study may have a row for each of several radiologists and, with a view column, for each image.
    """
    for title, value in table.ignored.items():
        if value.lower().endswith(SUFFIXES):
            log.warning(
                "The column %s names images, which are not read. To use them, call it frontal or lateral.", title
            )
    if table.used.keys().isdisjoint(("images", *VIEWS)):
        raise InputError(f"{path} has no column for images. Name one frontal, lateral or images.")

    patients = {row["id"]: row["patient"] for row in table if row["patient"]}
    studies: dict[object, list[Row]] = {}
    for row in table:
        if row["id"] and not row["patient"]:  # as merged cells leave it
            row["patient"] = patients.get(row["id"], "")
        images = () if "view" in table.used else tuple(_images(row))
        key = (*(row[name] for name in SAME_IN_A_STUDY), id_key(row["patient"]), images) if row["id"] else row.line
        studies.setdefault(key, []).append(row)
    return list(map(_study, studies.values()))


def _study(rows: list[Row]) -> StudyRows:
    rows.sort(key=lambda row: (preference(row["view"]), [image.path for image, _ in _images(row)]))
    images = dict.fromkeys(pair for row in rows for pair in _images(row))
    usable = [image for image, is_other in images if not is_other]
    return StudyRows(rows, usable, has_other_views=len(usable) < len(images))


def _images(row: Row) -> list[tuple[ImageFile, bool]]:
    """The row's images, each with whether the row says that it is not a frontal or lateral chest radiograph."""
    paths = [path.strip() for path in (*BETWEEN_PATHS.split(row["images"]), row["image 2"]) if not is_empty(path)]
    views = re.split("[;|,]", row["view"])
    all_others = any(map(is_other_view, (row["modality"], row["body part"]))) or all(map(is_other_view, views))
    if len(views) != len(paths):
        views = [""] * len(paths)
    images = [(ImageFile(row[view], view, projection_named(row["view"])), all_others) for view in VIEWS if row[view]]
    for path, view in zip(paths, views, strict=True):
        images.append((ImageFile(path, *stated(view)), all_others or is_other_view(view)))
    return images
