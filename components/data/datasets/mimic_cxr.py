"""MIMIC-CXR-JPG with MIMIC-CXR's report files, or R2Gen's annotation.json of the two."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from glve_cedt.components.data.cells import iso_date
from glve_cedt.components.data.datasets.listing import Source, image_stem, open_source
from glve_cedt.components.data.datasets.own_table import chexpert_columns, chexpert_labels
from glve_cedt.components.data.datasets.parsed import ImageRow, ParsedSource
from glve_cedt.components.data.file_formats import read_json, read_text
from glve_cedt.components.data.images.views import is_other_view, view_named
from glve_cedt.components.data.parallel import map_in_processes
from glve_cedt.components.data.records import DataSource, Labels, Study
from glve_cedt.components.data.splits import SPELLINGS, split_named
from glve_cedt.components.data.table_io import Row, read_published
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.workspace import Workspace

HOME = "https://physionet.org/content/mimic-cxr-jpg/"
REPORTS_HOME = "https://physionet.org/content/mimic-cxr/"
TABLE = r"mimic-cxr-[\d.]+-"  # release 2.1.0 keeps 2.0.0 in the names
REPORT_FILE = re.compile(r"s\d+\.txt", re.IGNORECASE)  # the digits are the study's id
KEYS = {"image": ("dicom_id",), "id": ("study_id",), "patient": ("subject_id",)}
METADATA = {"view": ("ViewPosition",), "view code": ("ViewCodeSequence_CodeMeaning",), "date": ("StudyDate",)}


def read(given: DataSource, workspace: Workspace) -> ParsedSource:
    source = open_source(given.address, workspace)
    parsed = ParsedSource(published_split=True, synthetic=source.synthetic)
    holder = open_source(given.reports, workspace) if given.reports else source
    report_files = {path.stem[1:]: path for path in holder.files if REPORT_FILE.fullmatch(path.name)}
    annotation = None if given.reports else source.named("annotation", (".json",))
    if annotation and not (report_files and source.named(TABLE + "split")):
        listed = _annotated(annotation)
    else:
        split = source.required(TABLE + "split", f"mimic-cxr-2.0.0-split.csv.gz. Fetch it from {HOME}.")
        source.required(TABLE + "metadata", f"mimic-cxr-2.0.0-metadata.csv.gz. Fetch it from {HOME}.")
        if not report_files:
            raise InputError(
                f"{holder.name} holds none of MIMIC-CXR's reports, which are a download of their own. Fetch "
                f"mimic-cxr-reports.zip from {REPORTS_HOME}, and put it in that folder or pass --reports PATH."
            )
        listed = _listed(split)
        parsed.whole_reports = True
    find = source.image_finder(1, f"Fetch all or part of the folder files/ from {HOME}.")
    parsed.add_image_rows(_image_rows(source, listed), find)
    if parsed.whole_reports:
        _add_reports(parsed, report_files)
    return parsed


def _listed(table: Path) -> Iterator[tuple[str, Study]]:
    for row in read_published(table, KEYS | {"split": ()}, (), HOME):
        yield row["image"], Study(row["id"], row["patient"], split_named(row["split"], f"{table}, line {row.line}"))


def _annotated(path: Path) -> Iterator[tuple[str, Study]]:
    """R2Gen's annotation has a record for each image, whose report is the findings section."""
    document = read_json(path)
    try:
        for key in document.keys() & SPELLINGS.keys():
            for record in document[key]:
                id, patient = str(record["study_id"]), str(record["subject_id"])
                study = Study(id, patient, SPELLINGS[key], report=str(record["report"] or ""))
                images = record["image_path"]
                yield from ((image, study) for image in ([images] if isinstance(images, str) else images))
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is not R2Gen's annotation of MIMIC-CXR, whose records have study_id, subject_id, report and "
            "image_path. It is linked from https://github.com/cuhksz-nlp/R2Gen."
        ) from error


def _image_rows(source: Source, listed: Iterator[tuple[str, Study]]) -> Iterator[ImageRow]:
    table = source.named(TABLE + "metadata")
    rows = read_published(table, {"image": KEYS["image"], **METADATA}, ("view code", "date"), HOME) if table else ()
    metadata = {row["image"].lower(): (_view(row), iso_date(row["date"])) for row in rows}
    del rows  # frees the large table
    labels = _labels(source)
    for image, study in listed:
        view, date = metadata.get(image_stem(image), ("", ""))
        yield ImageRow(replace(study, labels=labels.get(study.id, ()), date=date), image, view, image)


def _view(row: Row) -> str:
    return row["view"] if view_named(row["view"]) or is_other_view(row["view"]) else row["view code"]


def _labels(source: Source) -> dict[str, Labels]:
    table = source.named(TABLE + "chexpert") or source.named(TABLE + "negbio")
    if not table:
        return {}
    rows = read_published(table, {"id": KEYS["id"], **chexpert_columns()}, chexpert_columns(), HOME)
    columns = rows.used.keys() - {"id"}
    return {row["id"]: chexpert_labels(row, table, columns) for row in rows}


def _add_reports(parsed: ParsedSource, files: dict[str, Path]) -> None:
    entries, parsed.entries = parsed.entries, []
    reports = map_in_processes(_report, [str(files.get(entry.study.id, "")) for entry in entries], "Opening reports")
    for entry, report in zip(entries, reports, strict=True):
        if isinstance(report, InputError):
            parsed.exclude(entry.study.id, "unreadable report", str(report))
        elif entry.study.id not in files and not entry.study.labels:
            parsed.exclude(entry.study.id, "report missing")
        else:
            parsed.entries.append(entry._replace(study=replace(entry.study, report=report)))


def _report(path: str) -> str | InputError:
    try:
        return read_text(Path(path)) if path else ""
    except InputError as error:
        return error
