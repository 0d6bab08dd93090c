"""A folder of DICOM files, as a PACS exports it, joined to a table of reports by accession number."""

import logging
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from glve_cedt.components.data import table_io as headers
from glve_cedt.components.data.cells import id_key
from glve_cedt.components.data.datasets.deidentification import Identity, KnownPatients
from glve_cedt.components.data.datasets.listing import Source, open_source
from glve_cedt.components.data.datasets.own_table import identity_in, own_columns, own_splits, read_own_table, study_of
from glve_cedt.components.data.datasets.parsed import ImageRow, ParsedSource
from glve_cedt.components.data.images.dicom_headers import Film, Header, read_header, select_films
from glve_cedt.components.data.images.views import NO_USABLE_VIEW
from glve_cedt.components.data.leakage import with_numbering
from glve_cedt.components.data.parallel import map_in_processes
from glve_cedt.components.data.records import DataSource, Study
from glve_cedt.components.data.report_versions import UNSIGNED
from glve_cedt.components.data.splits import patient_ids
from glve_cedt.components.data.table_io import Row
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import Workspace, patient_key, pseudonym

KEYS = {"accession": (*headers.ACCESSION_HEADERS, "id", "study id"), "patient": headers.PATIENT_HEADERS}
SAME_IN_A_REPORT = ("report", "impression", "split")

log = logging.getLogger(__name__)


def read(given: DataSource, workspace: Workspace) -> ParsedSource:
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


def studies_by_accession(source: Source) -> dict[str, set[str]]:
    studies = defaultdict(set)
    for header in filter(None, map_in_processes(read_header, source.files, "Reading headers")):
        studies[id_key(header.accession)].add(header.study)
    return dict(studies)


def report_table(given: DataSource, source: Source, workspace: Workspace) -> Path:
    accession = {"accession": own_columns(given, KEYS)["accession"]}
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
    for row in read_own_table(report_table(given, source, workspace), given, KEYS, ["accession"]):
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
