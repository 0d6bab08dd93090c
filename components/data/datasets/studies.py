"""A team's own studies: a table of id, patient, image paths and report, and perhaps a split."""

import os
import posixpath
from pathlib import Path

from glve_cedt.components.data.parallel import map_in_threads
from glve_cedt.components.data.parsed import Entry, ImageFile, ParsedSource
from glve_cedt.components.data.sources import headers
from glve_cedt.components.data.sources.archives import is_archive
from glve_cedt.components.data.sources.listing import SYNTHETIC_MARKER, open_source
from glve_cedt.components.data.sources.study_rows import read_study_rows
from glve_cedt.components.data.splits import hash_split, patient_ids, read_split_table, split_named
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.addresses import SCHEME, is_s3
from glve_cedt.infra.storage.s3 import exists, local_copy
from glve_cedt.infra.storage.workspace import Workspace

COLUMNS = {
    "patient": headers.PATIENT,
    "report": headers.REPORT,
    "impression": headers.IMPRESSION,
    "split": headers.SPLIT,
}
OPTIONAL = ("impression", "split")


def read_study_table(source: str, split_file: Path | None, workspace: Workspace) -> ParsedSource:
    table = local_copy(source, workspace)
    folder = posixpath.dirname(source) if is_s3(source) else str(table.parent)
    if table.is_dir() or is_archive(table):
        found = open_source(source, workspace).table({"id": headers.ID, **COLUMNS}, OPTIONAL)
        if not found:
            raise InputError(f"{source} holds no table with the columns id, patient, frontal and report.")
        table, folder = found, str(found.parent)
    studies = read_study_rows(table, COLUMNS, OPTIONAL)
    patients = patient_ids([study.cells["patient"] for study in studies])
    rows = [study.cells | {"patient": patient} for study, patient in zip(studies, patients, strict=True)]
    named = [study.images for study in studies]
    if not any(named):
        raise InputError(f"{source} names no images. Give their paths in the columns frontal and lateral, or images.")
    names = list({image.path for images in named for image in images})
    located = map_in_threads(lambda name: _locate(name, folder, workspace), names, "Finding images")
    paths = dict(zip(names, located, strict=True))

    listed = read_split_table(split_file) if split_file else {}
    stated = [
        listed.get(row["id"], "")
        if split_file
        else row["split"] and split_named(row["split"], f"{source}: {row['id']}")
        for row in rows
    ]
    # A row without a split follows its patient's other studies.
    by_patient = dict(sorted((row["patient"], split) for row, split in zip(rows, stated, strict=True) if split))

    parsed = ParsedSource(synthetic=(table.parent / SYNTHETIC_MARKER).exists())
    for number, (row, images, split) in enumerate(zip(rows, named, stated, strict=True), start=1):
        name, patient = row["id"], row["patient"]
        if not name:
            parsed.exclude(f"row {number}", "no id")
        elif not patient:
            parsed.exclude(name, "no patient")
        elif split_file and not split:
            parsed.exclude(name, "not in the split")
        elif not images:
            parsed.exclude(name, "no image")
        elif missing := [image.path for image in images if not paths[image.path]]:
            parsed.exclude(name, "image missing", missing[0])
        else:
            files = tuple(ImageFile(paths[image.path], image.view) for image in images)
            split = split or by_patient.get(patient) or hash_split(patient)
            parsed.entries.append(Entry(name, patient, split, files, row["report"], row["impression"]))
    return parsed


def _locate(name: str, folder: str, workspace: Workspace) -> str:
    """The local file for a path in the table, which lies in `folder`; "" if there is none."""
    place = name if is_s3(name) else posixpath.join(folder, os.path.expanduser(name.replace("\\", "/")))  # noqa: PTH111
    if is_s3(place):
        place = SCHEME + posixpath.normpath(place[len(SCHEME) :])
        place = str(local_copy(place, workspace)) if exists(place) else ""
    return os.path.realpath(place) if "\0" not in place and os.path.isfile(place) else ""  # noqa: PTH113
