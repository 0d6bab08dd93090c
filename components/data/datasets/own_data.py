"""A user's own sources: a table of studies, or a folder of DICOM files with a table of reports.

An audit may group by any other column of the table. No manifest stores those, since a column may hold anything.
"""

import logging
import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from glve_cedt.components.data.cells import id_key
from glve_cedt.components.data.data_source import DataSource
from glve_cedt.components.data.datasets.deidentification import Identity, KnownPatients
from glve_cedt.components.data.datasets.listing import SYNTHETIC_MARKER, Source, is_archive, open_source
from glve_cedt.components.data.datasets.own_table import (
    IDENTITY,
    IMAGE_COLUMNS,
    StudyRows,
    identity_in,
    own_columns,
    own_splits,
    read_own_table,
    study_of,
    study_rows,
)
from glve_cedt.components.data.datasets.parsed import Entry, ImageRow, ParsedSource
from glve_cedt.components.data.images.dicom_headers import (
    Film,
    Header,
    of_different_patients,
    read_header,
    select_films,
)
from glve_cedt.components.data.images.views import NO_USABLE_VIEW
from glve_cedt.components.data.leakage import with_numbering
from glve_cedt.components.data.parallel import map_in_processes, map_in_threads
from glve_cedt.components.data.records import WITH_OWN_TABLE, Exclusion, Study
from glve_cedt.components.data.report_versions import UNSIGNED
from glve_cedt.components.data.splits import STUDY_HEADERS, patient_ids
from glve_cedt.components.data.table_io import ACCESSION_HEADERS, ID_HEADERS, PATIENT_HEADERS, Row, plain, read_table
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import SCHEME, is_s3
from glve_cedt.infra.storage.s3 import exists, local_copy
from glve_cedt.infra.storage.workspace import Workspace, patient_key, pseudonym

STUDY_KEYS = {"id": ID_HEADERS, "patient": PATIENT_HEADERS, **IMAGE_COLUMNS}
REQUIRED = ("id", "patient")
REPORT_KEYS = {"accession": (*ACCESSION_HEADERS, "id", "study id"), "patient": PATIENT_HEADERS}
SAME_IN_A_REPORT = ("report", "impression", "split")

Cells = dict[str, dict[str, str]]  # by column and study

log = logging.getLogger(__name__)


def read_table_of_studies(given: DataSource, workspace: Workspace) -> ParsedSource:
    """A table of id, patient and image paths, with reports, labels or both."""
    table, folder = _table_and_folder(given, workspace)
    studies = study_rows(table, read_own_table(table, given, STUDY_KEYS, REQUIRED))
    names = list({image.path for study in studies for image in study.images})
    if not names and not any(study.has_other_views for study in studies):
        raise InputError(
            f"{given.address} names no images. Give their paths in the columns frontal and lateral, or images."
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
    splits = own_splits(given, workspace, ids, patients, first_rows)
    parsed = ParsedSource(synthetic=(table.parent / SYNTHETIC_MARKER).exists(), whole_reports=True)
    parsed.stated_split = bool(given.split) or any(row["split"] for row in first_rows)
    parsed.patients = KnownPatients(
        (with_numbering(patient, given.numbering), identity)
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
            stored_as = with_numbering(patient, given.numbering)
            agreed = parsed.agreed([study_of(row, id, stored_as, split) for row in study.rows])
            parsed.entries.append(Entry(agreed, images))
            if study.has_other_views:
                parsed.other_views += 1
            if all(row == study.rows[0] for row in study.rows):
                parsed.excluded += [Exclusion(id, "repeated row") for _ in study.rows[1:]]
    return parsed


def _table_and_folder(given: DataSource, workspace: Workspace) -> tuple[Path, str]:
    """The table's local copy, and the folder that its paths start from."""
    table = local_copy(given.address, workspace)
    if not (table.is_dir() or is_archive(table)):
        return table, posixpath.dirname(given.address) if is_s3(given.address) else str(table.parent)
    files = open_source(given.address, workspace)
    columns = own_columns(given, STUDY_KEYS)
    for required in ((*REQUIRED, "report"), REQUIRED):  # a table with reports is preferred
        if found := files.table({name: columns[name] for name in required}):
            return found, str(found.parent)
    raise InputError(f"{given.address} holds no table with the columns id, patient, frontal and report.")


def _locate(name: str, folder: str, workspace: Workspace) -> str:
    """The local file for a path in the table, which is relative to `folder`. It is "" if there is no such file."""
    place = name if is_s3(name) else posixpath.join(folder, os.path.expanduser(name.replace("\\", "/")))  # noqa: PTH111
    if is_s3(place):
        place = SCHEME + posixpath.normpath(place[len(SCHEME) :])
        place = str(local_copy(place, workspace)) if exists(place) else ""
    return os.path.realpath(place) if "\0" not in place and os.path.isfile(place) else ""  # noqa: PTH113


def read_dicom_folder(given: DataSource, workspace: Workspace) -> ParsedSource:
    """A folder of DICOM files, as a PACS exports it, joined to a table of reports by accession number."""
    source = open_source(given.address, workspace)
    reports = _read_reports(given, source, workspace)
    key = patient_key(workspace)
    parsed = ParsedSource(synthetic=source.synthetic, whole_reports=True)
    exported: dict[str, list[Film]] = defaultdict(list)
    for path, header in zip(source.files, map_in_processes(read_header, source.files, "Reading headers"), strict=True):
        if header:
            exported[header.study].append(Film(str(path), header))
    files, left_out = [], [(file, file.header.skipped) for file in exported.pop("", ())]
    for selection in map(select_films, exported.values()):
        files += selection.films
        left_out += selection.left_out
    accession_patients: dict[str, set[str]] = defaultdict(set)  # from all files, even the skipped ones
    for file in (*files, *(file for file, _ in left_out)):
        if file.header.patient:
            accession_patients[id_key(file.header.accession)].add(id_key(file.header.patient))
    for file, reason in left_out:
        if reason == NO_USABLE_VIEW:  # these count with their study
            files.append(file)
        else:
            parsed.exclude(_link(file.path, key, workspace), reason, file.header.detail)
    if not files and not parsed.excluded:
        raise InputError(f"{source.name} holds no DICOM files. Name the folder that the studies were exported to.")

    by_study: dict[str, list[Film]] = defaultdict(list)
    for film, patient in zip(files, patient_ids([file.header.patient for file in files]), strict=True):
        by_study[film.header.study].append(
            Film(_link(film.path, key, workspace), film.header._replace(patient=patient))
        )
    matched = _matched(by_study, reports, accession_patients, parsed)
    patients = [by_study[id][0].header.patient for id in matched]
    first_rows = [rows[0] for rows in matched.values()]
    parsed.stated_split = bool(given.split) or any(row["split"] for row in first_rows)
    splits = own_splits(given, workspace, list(matched), patients, first_rows)
    in_headers = ((film.header.patient, Identity.in_header(film.header)) for film in chain(*exported.values()))
    in_rows = ((by_study[id][0].header.patient, identity_in(row)) for id, rows in matched.items() for row in rows)

    def stored_as(patient: str) -> str:
        return with_numbering(pseudonym(key, id_key(patient)), given.numbering)

    parsed.patients = KnownPatients((stored_as(patient), identity) for patient, identity in chain(in_headers, in_rows))
    for (id, rows), patient, split in zip(matched.items(), patients, splits, strict=True):
        if not split:
            parsed.exclude(id, "not in the split")
            continue
        study = parsed.agreed([study_of(row, id, stored_as(patient), split) for row in rows])
        study = _with_attributes(study, by_study[id][0].header)
        parsed.add_image_rows(ImageRow(study, header.order, header.view, link) for link, header, _ in by_study[id])
    return parsed


def _report_table(given: DataSource, source: Source, workspace: Workspace) -> Path:
    accession = {"accession": own_columns(given, REPORT_KEYS)["accession"]}
    table = local_copy(given.reports, workspace) if given.reports else source.table(accession)
    if not table:
        raise InputError(
            f"{source.name} holds no table of reports. Export one with the columns accession and report, and put it "
            "in that folder or pass --reports TABLE. If its header differs, add --column accession=HEADER."
        )
    return table


def _read_reports(given: DataSource, source: Source, workspace: Workspace) -> dict[str, list[Row]]:
    """The table's rows, grouped by accession number."""
    reports: dict[str, list[Row]] = defaultdict(list)
    for row in read_own_table(_report_table(given, source, workspace), given, REPORT_KEYS, ["accession"]):
        reports[id_key(row["accession"])].append(row)
    reports.pop("", None)
    return dict(reports)


def _matched(
    by_study: dict[str, list[Film]],
    reports: dict[str, list[Row]],
    accession_patients: dict[str, set[str]],
    parsed: ParsedSource,
) -> dict[str, list[Row]]:
    """The table's rows for each study that has one patient and one report. The other studies are excluded."""
    matched = {}
    used: set[str] = set()
    for id, files in by_study.items():
        patients = {id_key(file.header.patient) for file in files}
        numbers = {id_key(file.header.accession) for file in files} & reports.keys()
        listed = [row for number in sorted(numbers) for row in reports[number]]
        rows = [row for row in listed if not row["patient"] or id_key(row["patient"]) in patients]
        used |= numbers
        if len(patients) > 1:
            parsed.exclude(id, "conflicting rows", "Its files name different patients.")
        elif not any(patients):
            parsed.exclude(id, "no patient")
        elif not listed:
            parsed.exclude(id, "report missing", "The table lacks its accession number.")
        elif not rows:
            parsed.exclude(id, "report of another patient", "The table gives its accession number another patient id.")
        elif any(not row["patient"] and accession_patients[id_key(row["accession"])] != patients for row in rows):
            parsed.exclude(id, "shared accession number", "Add a column of patient ids, to say whose the report is.")
        elif unsigned := max(row[UNSIGNED] for row in rows):
            parsed.exclude(id, unsigned)
        elif any(row[name] != rows[0][name] for row in rows for name in SAME_IN_A_REPORT):
            parsed.exclude(id, "conflicting reports", "The table has different rows for its accession number.")
        else:
            matched[id] = rows
    lines = {row.line for rows in reports.values() for row in rows}
    if unused := len(lines - {row.line for number in used for row in reports[number]}):
        log.warning("%d reports in the table have no chest radiograph with their accession number.", unused)
    return matched


def _with_attributes(study: Study, header: Header) -> Study:
    """The header's attributes win over the table's."""
    return replace(
        study,
        sex=header.sex or study.sex,
        age=study.age if header.age is None else header.age,
        date=header.date or study.date,
        site=header.site or study.site,
    )


def _link(path: str, key: bytes, workspace: Workspace) -> str:
    """Exports name their folders after patients, so manifests and messages get a link in the place of the path."""
    name = pseudonym(key, path)
    link = workspace.cache / "dicom" / name[:2] / f"{name}.dcm"
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(Path(path).absolute())
    return str(link)


def other_columns(table: str, workspace: Workspace) -> list[str]:
    """A table's headers, except any that identify a study or a patient, since the groups' names are logged."""
    identifying = {"patient": PATIENT_HEADERS, **IDENTITY}
    columns = read_table(local_copy(table, workspace), {"id": STUDY_HEADERS, **identifying}, identifying).ignored
    return [title for title in columns if plain(title) not in map(plain, STUDY_HEADERS)]


def read_columns(
    given: DataSource, names: Sequence[str], table: str | None, ids: Collection[str], workspace: Workspace
) -> Cells:
    """Read any of the columns `names` for the studies `ids`, from `table` or else from the source's own table."""
    if table:
        columns = _cells(local_copy(table, workspace), STUDY_HEADERS, names)
        return {name: _respelt(cells, ids) for name, cells in columns.items()}
    if given.kind not in WITH_OWN_TABLE:
        return {}
    if given.kind == "studies":
        return _cells(_table_and_folder(given, workspace)[0], own_columns(given, STUDY_KEYS)["id"], names)
    files = open_source(given.address, workspace)
    columns = _cells(_report_table(given, files, workspace), own_columns(given, REPORT_KEYS)["accession"], names)
    if not columns:
        return {}
    by_accession = defaultdict(set)
    for header in filter(None, map_in_processes(read_header, files.files, "Reading headers")):
        by_accession[id_key(header.accession)].add(header.study)
    return {
        name: {id: cell for number, cell in cells.items() for id in by_accession.get(id_key(number), ())}
        for name, cells in columns.items()
    }


def _respelt(cells: dict[str, str], ids: Collection[str]) -> dict[str, str]:
    """Key the cells by the studies' ids. The table's `007` is study `7`, unless some study is called `007`."""
    loose = {id_key(id): cell for id, cell in cells.items() if id not in ids}
    by_study = {id: cells.get(id) or loose.get(id_key(id)) for id in ids}
    return {id: cell for id, cell in by_study.items() if cell}


def _cells(path: Path, id_headers: Sequence[str], names: Sequence[str]) -> Cells:
    wanted = {f"by {name}": [name] for name in names}
    table = read_table(path, {"id": id_headers, **wanted}, wanted)
    columns: Cells = {name: {} for name in names if f"by {name}" in table.used}
    for row in table:
        for name, cells in columns.items():
            cell = row[f"by {name}"]
            if cell and cells.setdefault(row["id"], cell).casefold() != cell.casefold():
                raise InputError(f"{path}, line {row.line} gives its study more than one {name}. Keep one.")
    return columns
