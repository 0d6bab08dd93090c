"""IU X-ray in any of its layouts: Open-i's XML, Kaggle's tables and the annotation.json files.

Reports, images, views and the split are each taken from the file that has them.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from glve_cedt.components.data.cells import is_empty
from glve_cedt.components.data.data_source import DataSource
from glve_cedt.components.data.datasets.listing import Source, best_copy, image_stem, open_source
from glve_cedt.components.data.datasets.parsed import Entry, ImageFile, ParsedSource
from glve_cedt.components.data.file_formats import read_json
from glve_cedt.components.data.images.loading import SUFFIXES
from glve_cedt.components.data.images.views import view_named
from glve_cedt.components.data.records import Study
from glve_cedt.components.data.splits import SPLIT_NAMES, hash_split, read_split_table, split_named
from glve_cedt.components.data.table_io import read_table
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.downloads import R2GEN_SPLIT
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import Workspace

MAX_XML_BYTES = 2**20  # Open-i's are under 20 KB
KAGGLE_COLUMNS = {"id": ("uid",), "findings": (), "impression": (), "mesh": ()}
KAGGLE_OPTIONAL = ("mesh",)


@dataclass(frozen=True)
class Report:
    number: int  # the digits after "CXR", which identify the study in every layout
    findings: str
    impression: str = ""
    mesh: tuple[str, ...] = ()
    images: tuple[str, ...] = ()
    id: str = ""  # an annotation file's own id and split
    split: str = ""


def study_number(name: str) -> int | None:
    """The 12 in CXR12, 12, CXR12_IM-0133-1001.png, Kaggle's 12_IM-0133-1001.dcm.png or R2Gen's CXR12_IM-0133."""
    match = re.fullmatch(r"cxr(\d{1,9})(?:[_.-].*)?|(\d{1,9})(?:\.0|_(?:\d+_)?im-.*)?", name.strip().lower())
    return int(match[1] or match[2]) if match else None


def first_study_number(names: Iterable[str]) -> int | None:
    return next((number for number in map(study_number, names) if number is not None), None)


def read_xml(path: Path) -> Report | None:
    """Parse one Open-i report. Return None for an XML file of another kind."""
    with path.open("rb") as file:
        data = file.read(MAX_XML_BYTES + 1)
    try:
        if len(data) > MAX_XML_BYTES:
            raise ParseError(f"over the limit of {MAX_XML_BYTES // 2**20} MB")
        root = fromstring(data.removeprefix(b"\xef\xbb\xbf").lstrip())
    except (ParseError, DefusedXmlException, LookupError, ValueError) as error:
        if study_number(path.stem) is None and b"ecitation" not in data.lower():
            return None
        cause = "it declares entities" if isinstance(error, DefusedXmlException) else error
        raise InputError(f"{path.name} can't be read as XML: {cause}.") from error

    nodes = defaultdict(list)
    for node in root.iter():
        nodes[node.tag.rpartition("}")[2].lower()].append(node)
    sections = {_attribute(node, "label").lower(): _text(node) for node in nodes["abstracttext"]}
    if not sections and not nodes["ecitation"]:
        return None
    names = [_attribute(node, "id") for node in nodes["uid"]] + [path.stem]
    number = first_study_number(names)
    if number is None:
        raise InputError(f"{path.name} has no study number in its uId.")
    return Report(
        number,
        findings=sections.get("findings", ""),
        impression=sections.get("impression", ""),
        mesh=tuple(filter(None, map(_text, nodes["major"]))),
        images=tuple(_attribute(node, "id") for node in nodes["parentimage"]),
    )


def read_kaggle(path: Path) -> list[Report]:
    reports = []
    for row in read_table(path, KAGGLE_COLUMNS, KAGGLE_OPTIONAL):
        number = study_number(row["id"])
        if number is None:
            raise InputError(f"{path} has the uid {row['id']!r}. It must be the study's number.")
        mesh = tuple(" ".join(code.split()) for code in row["mesh"].split(";") if code.strip())
        reports.append(Report(number, row["findings"], row["impression"], mesh))
    return reports


def read_annotation(path: Path) -> dict[int, Report]:
    """Parse an annotation.json, which has lists under train, val and test, or one list whose entries name a split."""
    document = read_json(path)
    groups = document if isinstance(document, dict) else {"": document}
    reports: dict[int, Report] = {}
    for group, entries in groups.items():
        for entry in entries if isinstance(entries, list) else ():
            fields = {key.lower(): value for key, value in entry.items()} if isinstance(entry, dict) else {"id": entry}
            split = group if group.lower() in SPLIT_NAMES else fields.get("split")
            if not split:
                continue
            report = _annotated(fields, split, path)
            # Some files have an entry for each image.
            first = reports.setdefault(report.number, report)
            if first.split != report.split:
                raise InputError(f"{path} puts study {report.number} in both {first.split} and {report.split}.")
            if first is not report:
                with_lower_id = first if first.id <= report.id else report
                reports[report.number] = replace(with_lower_id, images=first.images + report.images)
    if not reports:
        raise InputError(f'{path} lists no studies. It should hold lists under "train", "val" and "test".')
    return reports


def _annotated(fields: dict[str, Any], split: str, path: Path) -> Report:
    def first(*keys: str) -> Any:
        return next((fields[key] for key in keys if fields.get(key) is not None), "")

    def text(*keys: str) -> str:
        return first(*keys) if isinstance(first(*keys), str) else ""

    name = str(first("id", "uid", "study_id")).strip()
    listed = first("image_path", "image_paths", "images", "image") or []
    images = tuple(str(image).replace("\\", "/") for image in (listed if isinstance(listed, list) else [listed]))
    # A bare number as the id may be only a position in the file, so the images' names come before it.
    parts = [part for image in images for part in reversed(image.split("/"))]
    number = first_study_number([clue for clue in (name, *parts) if not clue.isdigit()] + [name])
    if number is None:
        raise InputError(f"{path}: entry {name!r} has no IU X-ray study number (CXR123) in its id or its images.")
    findings, impression = text("report", "findings", "caption"), text("impression")
    return Report(number, findings, impression, images=images, id=name, split=split_named(split, f"{path}: {name}"))


def _attribute(node: Element, name: str) -> str:
    return next((value.strip() for key, value in node.attrib.items() if key.lower() == name), "")


def _text(node: Element) -> str:
    return " ".join("".join(node.itertext()).split())


PROJECTION_COLUMNS = {"filename": (), "projection": ("projection", "view")}

log = logging.getLogger(__name__)


def read_iu_xray(given: DataSource, workspace: Workspace) -> ParsedSource:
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
    table = source.table(KAGGLE_COLUMNS, KAGGLE_OPTIONAL, names=["indiana_reports"])
    from_xml = []
    refused = {}  # by study, the reason and its detail
    for path in source.ending_in(".xml"):
        try:
            if report := read_xml(path):
                from_xml.append(report)
        except (InputError, OSError) as error:
            number = study_number(path.stem)
            refused[path.name if number is None else f"CXR{number}"] = ("unreadable report", str(error))

    reports = dict(annotation)
    for form in (read_kaggle(table) if table else [], from_xml):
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
