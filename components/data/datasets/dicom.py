"""A folder of DICOM files, as a PACS exports it, joined to a table of reports by accession number."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from glve_cedt.components.data.data_source import DataSource
from glve_cedt.components.data.images.dicom_headers import Header, read_header
from glve_cedt.components.data.parallel import map_in_processes
from glve_cedt.components.data.parsed import ImageRow, ParsedSource
from glve_cedt.components.data.records import Study
from glve_cedt.components.data.sources import headers
from glve_cedt.components.data.sources.listing import Source, open_source
from glve_cedt.components.data.sources.own_table import own_columns, own_splits, read_own_table, study_of
from glve_cedt.components.data.sources.tables import Row
from glve_cedt.components.data.splits import patient_id, patient_ids
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.patient_key import patient_key, pseudonym
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import Workspace

KEYS = {"accession": (*headers.ACCESSION, "id", "study id")}
REMOVED = "XXXX"  # as IU X-ray marks a removed word, which the editor keeps out of reports
MIN_ID_CHARACTERS = 4  # a shorter number in a report is more likely a size

log = logging.getLogger(__name__)


def read(given: DataSource, workspace: Workspace) -> ParsedSource:
    source = open_source(given.address, workspace)
    reports = _read_reports(given, source, workspace)
    key = patient_key(workspace)
    parsed = ParsedSource(synthetic=source.synthetic, whole_reports=True)
    files: list[tuple[str, Header]] = []
    for path, header in zip(source.files, map_in_processes(read_header, source.files, "Reading headers"), strict=True):
        if header and header.skipped:
            parsed.exclude(_link(path, key, workspace), header.skipped, header.detail)
        elif header:
            files.append((_link(path, key, workspace), header))
    if not files and not parsed.excluded:
        raise InputError(f"{source.name} holds no DICOM files. Name the folder that the studies were exported to.")

    by_study: dict[str, list[tuple[str, Header]]] = defaultdict(list)
    for (link, header), patient in zip(files, patient_ids([header.patient for _, header in files]), strict=True):
        by_study[header.study].append((link, header._replace(patient=patient)))
    matched = _matched(by_study, reports, parsed)
    patients = [header.patient for header, _ in matched.values()]
    split_file = local_copy(given.split, workspace) if given.split else None
    cells = [row["split"] for _, row in matched.values()]
    parsed.stated_split = bool(split_file) or any(cells)
    splits = own_splits(given, split_file, list(matched), patients, cells)
    for (id, (header, row)), split in zip(matched.items(), splits, strict=True):
        if split:
            study = _study(header, row, pseudonym(key, header.patient.casefold()), split)
            parsed.add_image_rows(ImageRow(study, one.order, one.view, path) for path, one in _distinct(by_study[id]))
        else:
            parsed.exclude(id, "not in the split")
    return parsed


def studies_by_accession(source: Source) -> dict[str, set[str]]:
    studies = defaultdict(set)
    for header in filter(None, map_in_processes(read_header, source.files, "Reading headers")):
        studies[accession_key(header.accession)].add(header.study)
    return dict(studies)


def accession_key(text: str) -> str:
    return patient_id(text).casefold()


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
    """By accession number, its different rows."""
    reports: dict[str, list[Row]] = defaultdict(list)
    for row in read_own_table(report_table(given, source, workspace), given, KEYS, KEYS):
        own = reports[accession_key(row.pop("accession", ""))]
        if row not in own:
            own.append(row)
    reports.pop("", None)
    return dict(reports)


def _matched(
    by_study: dict[str, list[tuple[str, Header]]], reports: dict[str, list[Row]], parsed: ParsedSource
) -> dict[str, tuple[Header, Row]]:
    """Each study that has one patient and one report, with its first image's header."""
    matched, used = {}, set()
    for id, files in by_study.items():
        own = [header for _, header in _distinct(files)]
        numbers = {accession_key(header.accession) for header in own} & reports.keys()
        rows = [row for number in numbers for row in reports[number]]
        used |= numbers
        if len({header.patient for header in own}) > 1:
            parsed.exclude(id, "conflicting rows", "Its files name different patients.")
        elif not own[0].patient:
            parsed.exclude(id, "no patient")
        elif not rows:
            parsed.exclude(id, "report missing", "The table lacks its accession number.")
        elif any(row != rows[0] for row in rows):
            parsed.exclude(id, "conflicting reports", "The table has different rows for its accession number.")
        else:
            matched[id] = own[0], rows[0]
    if unused := len(reports) - len(used):
        log.warning("%d reports in the table have no chest radiograph with their accession number.", unused)
    return matched


def _study(header: Header, row: Row, patient: str, split: str) -> Study:
    """The header's attributes win over the table's."""
    study = study_of(row, header.study, patient, split)
    return replace(
        study,
        report=_without_patient(study.report, header),
        impression=_without_patient(study.impression, header),
        indication=_without_patient(study.indication, header),
        sex=header.sex or study.sex,
        age=study.age if header.age is None else header.age,
        date=header.date or study.date,
        site=header.site or study.site,
    )


def _without_patient(text: str, header: Header) -> str:
    """Less the header's id and name. A part of the name goes alone only after a title: it may be Small or Long."""
    parts = "|".join(map(re.escape, header.name))
    forms = [f"0*{re.escape(header.patient)}"] * (len(header.patient) >= MIN_ID_CHARACTERS)
    forms += [rf"(?:(?:mrs?|ms|miss|{parts})[.,^]?\s*)+(?:{parts})"] * bool(parts)
    return re.sub(rf"\b(?:{'|'.join(forms)})\b", REMOVED, text, flags=re.IGNORECASE) if forms else text


def _distinct(files: Sequence[tuple[str, Header]]) -> list[tuple[str, Header]]:
    """In order, and an image that was exported twice only once."""
    return [*{(header.order, header.view): (path, header) for path, header in sorted(files, key=_order)}.values()]


def _order(file: tuple[str, Header]) -> tuple[str, str]:
    return file[1].order, os.readlink(file[0])  # noqa: PTH115


def _link(path: Path, key: bytes, workspace: Workspace) -> str:
    """Exports name their folders after patients, so manifests and messages get a link in the place of the path."""
    name = pseudonym(key, str(path))
    link = workspace.cache / "dicom" / name[:2] / f"{name}.dcm"
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(path.absolute())
    return str(link)
