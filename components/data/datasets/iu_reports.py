"""IU X-ray's reports in their three forms: Open-i's XML, Kaggle's table and the annotation.json files."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from glve_cedt.components.data.splits import SPELLINGS, split_named
from glve_cedt.components.data.tables.table import read_table
from glve_cedt.components.data.tables.table_files import read_json
from glve_cedt.infra.errors import InputError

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
            split = group if group.lower() in SPELLINGS else fields.get("split")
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
