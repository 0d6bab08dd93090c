"""IU X-ray in any of its layouts. Reports, images, views and the split are each taken from the file that has them."""

import logging
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from glve_cedt.components.data.data_source import DataSource
from glve_cedt.components.data.datasets import iu_reports
from glve_cedt.components.data.datasets.iu_reports import Report, first_study_number, read_annotation, study_number
from glve_cedt.components.data.images.loading import SUFFIXES
from glve_cedt.components.data.images.views import view_named
from glve_cedt.components.data.ingestion.listing import Source, best_copy, image_stem, open_source
from glve_cedt.components.data.ingestion.parsed import Entry, ImageFile, ParsedSource
from glve_cedt.components.data.records import Study
from glve_cedt.components.data.splits import hash_split, read_split_table
from glve_cedt.components.data.tables.cells import is_empty
from glve_cedt.components.data.tables.table import read_table
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.downloads import R2GEN_SPLIT
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import Workspace

PROJECTION_COLUMNS = {"filename": (), "projection": ("projection", "view")}

log = logging.getLogger(__name__)


def read(given: DataSource, workspace: Workspace) -> ParsedSource:
    split_file = local_copy(given.split, workspace) if given.split else None
    source = open_source(given.address, workspace)
    annotation = _find_annotation(source, split_file)
    listed = _read_split(split_file) if split_file else annotation
    parsed = ParsedSource(published_split=bool(listed), synthetic=source.synthetic)
    reports = _gather_reports(source, annotation, parsed)
    if not reports and not parsed.excluded:
        reports = {number: report for number, report in listed.items() if report.findings}
    if not reports and not parsed.excluded:
        raise InputError(
            f"{source.name} holds no IU X-ray reports: no Open-i XML files (NLMCXR_reports.tgz), indiana_reports.csv "
            "or annotation.json. Name the folder with both reports and images; `glve download iu-xray DIR` gets them."
        )
    images = _gather_images(source, reports)
    if not listed and not source.synthetic:
        log.warning("Studies are split by hash. Add to the folder, or name with --split: %s.", R2GEN_SPLIT)
    if lost := listed.keys() - reports.keys():
        log.warning("%d studies of the split have no report in %s, such as CXR%d.", len(lost), source.name, min(lost))

    for number, report in reports.items():
        entry = listed.get(number)
        name = entry.id if entry and entry.id else f"CXR{number}"
        if listed and not entry:
            parsed.exclude(name, "not in the split")
        elif number not in images:
            parsed.exclude(name, "image missing" if report.images else "no image")
        elif is_empty(report.findings) or not any(map(str.isalnum, report.findings)):
            parsed.exclude(name, "empty report")
        else:
            split = entry.split if entry else hash_split(str(number))
            study = Study(
                name, str(number), split, report=report.findings, impression=report.impression, mesh=report.mesh
            )
            parsed.entries.append(Entry(study, images[number]))
    return parsed


def _read_split(path: Path) -> dict[int, Report]:
    if path.suffix.lower() == ".json":
        return read_annotation(path)
    listed = {}
    for name, split in read_split_table(path).items():
        number = study_number(name)
        if number is None:
            raise InputError(f"{path} has the id {name!r}. It must hold the study's number, as in CXR123.")
        listed[number] = Report(number, "", id=name, split=split)
    return listed


def _find_annotation(source: Source, split_file: Path | None) -> dict[int, Report]:
    files = source.ending_in(".json")
    if split_file in files:
        return read_annotation(split_file)
    if named := source.named("annotation", (".json",)):
        return read_annotation(named)
    # A file of another name must list images and a training split, or stray predictions would set the split.
    lookalikes = {}
    for path in files:
        with suppress(InputError):
            annotation = read_annotation(path)
            entries = annotation.values()
            if all(entry.images for entry in entries) and any(entry.split == "train" for entry in entries):
                lookalikes[path] = annotation
    found = source.only(list(lookalikes))
    return lookalikes[found] if found else {}


def _gather_reports(source: Source, annotation: dict[int, Report], parsed: ParsedSource) -> dict[int, Report]:
    """Each study's report from the fullest form that has it: the XML, then Kaggle's table, then the annotation."""
    table = source.table(iu_reports.KAGGLE_COLUMNS, iu_reports.KAGGLE_OPTIONAL, names=["indiana_reports"])
    from_xml = []
    refused = {}  # by study, the reason and its detail
    for path in source.ending_in(".xml"):
        try:
            if report := iu_reports.read_xml(path):
                from_xml.append(report)
        except (InputError, OSError) as error:
            number = study_number(path.stem)
            refused[path.name if number is None else f"CXR{number}"] = ("unreadable report", str(error))

    reports = dict(annotation)
    for form in (iu_reports.read_kaggle(table) if table else [], from_xml):
        seen: dict[int, Report] = {}
        for report in form:
            if seen.setdefault(report.number, report) != report:
                refused[f"CXR{report.number}"] = ("conflicting reports", "The source has two different ones.")
        reports |= seen
    for name, (reason, detail) in refused.items():
        parsed.exclude(name, reason, detail)
    return {number: report for number, report in reports.items() if f"CXR{number}" not in refused}


def _gather_images(source: Source, reports: dict[int, Report]) -> dict[int, tuple[ImageFile, ...]]:
    """Each study's images in order of name. A file goes to the report that lists it, or by its number."""
    owners = {}
    for report in reports.values():
        for name in report.images:
            folder, _, file = name.rpartition("/")
            owners[folder.rpartition("/")[2].lower(), _image_key(file)] = report.number
    copies: dict[int, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for path in source.ending_in(*SUFFIXES):
        folder, key = path.parent.name.lower(), _image_key(path.name)
        number = owners.get((folder, key), owners.get(("", key)))
        if number is None:
            number = first_study_number(name for name in (image_stem(path.name), folder) if not name.isdigit())
        if number is not None:
            copies[number][key].append(path)
    if not copies:
        raise InputError(
            f"{source.name} holds IU X-ray reports but none of their images. Put NLMCXR_png.tgz or its files in the "
            "same folder and name that; `glve download iu-xray DIR` gets them."
        )

    table = source.table(PROJECTION_COLUMNS, names=["indiana_projections"])
    rows = read_table(table, PROJECTION_COLUMNS).rows if table else []
    views = {
        _image_key(row["filename"]): view_named(row["projection"]) for row in rows if view_named(row["projection"])
    }
    return {
        number: tuple(ImageFile(str(best_copy(paths)), views.get(key, "")) for key, paths in sorted(found.items()))
        for number, found in copies.items()
    }


def _image_key(name: str) -> str:
    """A key that is equal for Open-i's CXR1_1_IM-0001-3001.png and Kaggle's 1_IM-0001-3001.dcm.png."""
    return re.sub(r"^(?:cxr)?(\d+)_(?:\d+_)?im-", r"\1_im-", image_stem(name))
