"""A team's own studies: a table of id, patient and image paths, with reports, labels or both."""

import os
import posixpath
from dataclasses import replace
from pathlib import Path

from glve_cedt.components.data import table_io as headers
from glve_cedt.components.data.datasets.deidentification import Identity, KnownPatients
from glve_cedt.components.data.datasets.listing import SYNTHETIC_MARKER, is_archive, open_source
from glve_cedt.components.data.datasets.own_table import (
    IMAGE_COLUMNS,
    StudyRows,
    identity_in,
    own_columns,
    own_splits,
    read_own_table,
    study_of,
    study_rows,
)
from glve_cedt.components.data.datasets.parsed import Entry, ParsedSource
from glve_cedt.components.data.images.dicom_headers import Header, of_different_patients, read_header
from glve_cedt.components.data.images.views import NO_USABLE_VIEW
from glve_cedt.components.data.leakage import with_numbering
from glve_cedt.components.data.parallel import map_in_processes, map_in_threads
from glve_cedt.components.data.records import DataSource, Exclusion
from glve_cedt.components.data.report_versions import UNSIGNED
from glve_cedt.components.data.splits import patient_ids
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import SCHEME, is_s3
from glve_cedt.infra.storage.s3 import exists, local_copy
from glve_cedt.infra.storage.workspace import Workspace

KEYS = {"id": headers.ID_HEADERS, "patient": headers.PATIENT_HEADERS, **IMAGE_COLUMNS}
REQUIRED = ("id", "patient")


def read(source: DataSource, workspace: Workspace) -> ParsedSource:
    table, folder = table_and_folder(source, workspace)
    studies = study_rows(table, read_own_table(table, source, KEYS, REQUIRED))
    names = list({image.path for study in studies for image in study.images})
    if not names and not any(study.has_other_views for study in studies):
        raise InputError(
            f"{source.address} names no images. Give their paths in the columns frontal and lateral, or images."
        )
    located = map_in_threads(lambda name: _locate(name, folder, workspace), names, "Finding images")
    paths = dict(zip(names, located, strict=True))

    files = sorted(set(filter(None, paths.values())))
    file_headers = map_in_processes(read_header, list(map(Path, files)), "Reading headers")
    dicom_headers = {file: header for file, header in zip(files, file_headers, strict=True) if header}

    def headers_of(study: StudyRows) -> list[Header]:
        return [dicom_headers[paths[image.path]] for image in study.images if paths[image.path] in dicom_headers]

    first_rows = [study.rows[0] for study in studies]
    ids = [row["id"] for row in first_rows]
    patients = patient_ids([row["patient"] for row in first_rows])
    splits = own_splits(source, workspace, ids, patients, first_rows)
    parsed = ParsedSource(synthetic=(table.parent / SYNTHETIC_MARKER).exists(), whole_reports=True)
    parsed.stated_split = bool(source.split) or any(row["split"] for row in first_rows)
    parsed.patients = KnownPatients(
        (with_numbering(patient, source.numbering), identity)
        for study, patient in zip(studies, patients, strict=True)
        for identity in (*map(identity_in, study.rows), *map(Identity.in_header, headers_of(study)))
    )
    for number, (study, id, patient, split) in enumerate(zip(studies, ids, patients, splits, strict=True), start=1):
        images = tuple(replace(image, path=paths[image.path]) for image in study.images)
        if not id:
            parsed.exclude(f"row {number}", "no id")
        elif not patient:
            parsed.exclude(id, "no patient")
        elif unsigned := study.rows[0][UNSIGNED]:
            parsed.exclude(id, unsigned)
        elif not split:
            parsed.exclude(id, "not in the split")
        elif not images:
            parsed.exclude(id, NO_USABLE_VIEW if study.has_other_views else "no image")
        elif missing := [image.path for image in study.images if not paths[image.path]]:
            parsed.exclude(id, "image missing", missing[0])
        elif of_different_patients(headers_of(study)):
            parsed.exclude(id, "conflicting rows", "Its files name different patients.")
        else:
            stored_as = with_numbering(patient, source.numbering)
            agreed = parsed.agreed([study_of(row, id, stored_as, split) for row in study.rows])
            parsed.entries.append(Entry(agreed, images))
            if study.has_other_views:
                parsed.other_views += 1
            if all(row == study.rows[0] for row in study.rows):
                parsed.excluded += [Exclusion(id, "repeated row") for _ in study.rows[1:]]
    return parsed


def table_and_folder(source: DataSource, workspace: Workspace) -> tuple[Path, str]:
    """The table's local copy, and the folder that its paths start from."""
    table = local_copy(source.address, workspace)
    if not (table.is_dir() or is_archive(table)):
        return table, posixpath.dirname(source.address) if is_s3(source.address) else str(table.parent)
    files = open_source(source.address, workspace)
    columns = own_columns(source, KEYS)
    for required in ((*REQUIRED, "report"), REQUIRED):  # a table with reports is preferred
        if found := files.table({name: columns[name] for name in required}):
            return found, str(found.parent)
    raise InputError(f"{source.address} holds no table with the columns id, patient, frontal and report.")


def _locate(name: str, folder: str, workspace: Workspace) -> str:
    """The local file for a path in the table, which is relative to `folder`. It is "" if there is no such file."""
    place = name if is_s3(name) else posixpath.join(folder, os.path.expanduser(name.replace("\\", "/")))  # noqa: PTH111
    if is_s3(place):
        place = SCHEME + posixpath.normpath(place[len(SCHEME) :])
        place = str(local_copy(place, workspace)) if exists(place) else ""
    return os.path.realpath(place) if "\0" not in place and os.path.isfile(place) else ""  # noqa: PTH113
