"""CheXpert, which has labels, and CheXpert Plus, which has the same studies with their reports."""

import re
from collections.abc import Iterator
from pathlib import Path

from glve_cedt.components.data.cells import age_in_years, sex_named
from glve_cedt.components.data.datasets.listing import Source, image_stem, open_source
from glve_cedt.components.data.datasets.own_table import chexpert_columns, chexpert_labels
from glve_cedt.components.data.datasets.parsed import ImageRow, ParsedSource
from glve_cedt.components.data.file_formats import json_text, read_json
from glve_cedt.components.data.records import DataSource, Labels, Study
from glve_cedt.components.data.splits import split_named
from glve_cedt.components.data.table_io import Row, read_published
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.workspace import Workspace

HOME = "Stanford AIMI's shared data sets, https://aimi.stanford.edu/shared-datasets"
PLUS_TABLE = "df_chexpert_plus_240401.csv"
SPLIT_TABLES = {"train": "train", "valid": "val", "test_labels": "test"}  # the last comes with CheXlocalize
PATH = re.compile(r"(patient\d+/study\d+)/([^/]+)$")
ATTRIBUTES = {"sex": (), "age": (), "view": ("Frontal/Lateral",), "projection": ("AP/PA",)}
PLUS_COLUMNS = {
    "path": ("path_to_image",),
    "findings": ("section_findings",),
    "impression": ("section_impression",),
    "split": (),
}
PLUS_OPTIONAL = {"history": ("section_history",), "clinical history": ("section_clinical_history",), **ATTRIBUTES}


def read(given: DataSource, workspace: Workspace) -> ParsedSource:
    source = open_source(given.address, workspace)
    plus = source.named(r"df_chexpert_plus\w*")
    tables = {split: source.named(name) for name, split in SPLIT_TABLES.items()}
    if not plus and not any(tables.values()):
        raise InputError(
            f"{source.name} holds no table of CheXpert. Fetch train.csv and valid.csv or, for CheXpert Plus and its "
            f"reports, {PLUS_TABLE} from {HOME}."
        )
    find = source.image_finder(3, f"Fetch them from {HOME}, and keep their folders patientN/studyN.")
    parsed = ParsedSource(published_split=True, synthetic=source.synthetic, whole_reports=True)
    rows: Iterator[ImageRow] = (row for split, table in tables.items() if table for row in _labelled(table, split))
    if plus:
        rows = _with_reports(plus, {row.name: row.study.labels for row in rows} | _plus_labels(source))
    parsed.add_image_rows(rows, find)
    return parsed


def _labelled(table: Path, split: str) -> Iterator[ImageRow]:
    for row in read_published(table, {"path": ("Path",), **chexpert_columns(), **ATTRIBUTES}, ATTRIBUTES, HOME):
        yield _image_row(row, _image_name(row["path"], table), split, chexpert_labels(row, table))


def _with_reports(table: Path, labels: dict[str, Labels]) -> Iterator[ImageRow]:
    for row in read_published(table, PLUS_COLUMNS | PLUS_OPTIONAL, PLUS_OPTIONAL, HOME):
        split = split_named(row["split"], f"{table}, line {row.line}")
        name = _image_name(row["path"], table)
        yield _image_row(row, name, split, labels.get(name, ()))


def _image_row(row: Row, name: str, split: str, labels: Labels) -> ImageRow:
    patient, study, image = name.split("/")
    record = Study(
        f"{patient}/{study}",
        patient,
        split,
        report=row["findings"],
        impression=row["impression"],
        indication=row["clinical history"] or row["history"],
        labels=labels,
        sex=sex_named(row["sex"]),
        age=age_in_years(row["age"]),
    )
    projection = row["projection"] if row["projection"].upper() in ("AP", "PA") else ""  # a few frontals say LL or RL
    return ImageRow(record, name, f"{row['view'] or image} {projection}", row["path"])


def _plus_labels(source: Source) -> dict[str, Labels]:
    """The labels of the impressions. The rows of the label file for whole reports don't match the images."""
    path = source.named("impression_fixed", (".json",))
    if not path:
        return {}
    labels = {}
    for record in read_json(path, lines=True):
        if not isinstance(record, dict):
            raise InputError(f"{path} should have one record on each line. Fetch it again from {HOME}.")
        cells = {key.lower().replace(" ", "_"): json_text(value) for key, value in record.items()}
        labels[_image_name(cells.get("path_to_image", ""), path)] = chexpert_labels(cells, path)
    return labels


def _image_name(path: str, table: Path) -> str:
    """patientN/studyN/STEM. Only the path gives the patient and the study."""
    found = PATH.search(path.replace("\\", "/").lower())
    if not found:
        raise InputError(f"{table} has a path that is not patientN/studyN/FILE. Fetch it again from {HOME}.")
    return f"{found[1]}/{image_stem(found[2])}"
