"""From a file's bytes to text, JSON values or rows: of a workbook, HL7 v2 ORU messages or FHIR DiagnosticReports."""

import base64
import binascii
import gzip
import io
import json
import math
import re
import zlib
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from charset_normalizer import from_bytes
from python_calamine import CalamineError, CalamineWorkbook

from glve_cedt.components.text.sections import without_escapes
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import read_limited

# The first that fits is taken. A guess among all code pages often misreads a file whose only non-ASCII sign is °.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
MAX_TEXT_BYTES = 512 * 2**20
MAX_WORKBOOK_BYTES = 64 * 2**20


def read_text(path: Path) -> str:
    data = read_limited(path, MAX_TEXT_BYTES, "such a file")
    if path.suffix.lower() == ".gz":
        data = _unzipped(path, data)
    return decoded(data, path)


def decoded(data: bytes, path: Path) -> str:
    matches = from_bytes(data, cp_isolation=ENCODINGS, threshold=math.inf)
    if not matches:
        raise InputError(f'{path} is not text that can be read. Save it as UTF-8 (in a spreadsheet, "CSV UTF-8").')
    text = str(min(matches, key=lambda match: ENCODINGS.index(match.encoding)))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_sheets(path: Path) -> dict[str, list[list[str]]]:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(read_limited(path, MAX_WORKBOOK_BYTES, "such a file")))
        sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names}
    except CalamineError as error:
        raise InputError(
            f"{path} can't be opened as a workbook ({error}). Save it again, without a password."
        ) from None
    return {name: [list(map(cell_text, row)) for row in rows] for name, rows in sheets.items()}


def cell_text(value: object) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value)  # a workbook keeps 15 digits of a number


def _unzipped(path: Path, data: bytes) -> bytes:
    try:
        text = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_TEXT_BYTES + 1)
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Fetch it again.") from error
    if len(text) > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_TEXT_BYTES // 2**20} MB for such a file, once unzipped.")
    return text


def read_json(path: Path, lines: bool = False) -> Any:
    """With `lines`, the file is JSON Lines and the result is a list of its values."""
    text = read_text(path)
    try:
        return [json.loads(line) for line in text.split("\n") if line.strip()] if lines else json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Fetch it again.") from error


def json_values(path: Path, text: str, pairs_to_dict: Callable[[Any], Any]) -> Iterator[Any]:
    """One value for JSON, and one for each line of JSON Lines."""
    end = 0
    # NaN is how pandas writes an empty report.
    decoder = json.JSONDecoder(object_pairs_hook=pairs_to_dict, parse_constant=lambda _: None, strict=False)
    while start := re.compile(r"\S").search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except InputError:
            raise
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid JSON ({error}). Correct it; a table needs a .csv name.") from None
        yield value


def json_text(value: Any) -> str:
    """A JSON value as text, which is empty for null and NaN."""
    return "" if value is None or value != value else str(value)  # NaN is the one value that differs from itself


MESSAGE_SUFFIXES = (".hl7", ".oru", ".json", ".ndjson", ".jsonl")  # by which one is looked for in an export's folder
HL7_START = re.compile(r"[\s\x0b]*(?:MSH|FHS|BHS)\|\^")
FHIR = re.compile(r'"resourceType"\s*:\s*"')
NOT_A_SEGMENT = re.compile(r"\n(?![A-Z][A-Z0-9]{2}\|)")  # a line break inside a field
HL7_STATUSES = {"F": "final", "C": "corrected", "M": "corrected", **dict.fromkeys("XDW", "cancelled")}
HEADINGS = {"IMP": "IMPRESSION", "ADT": "ADDENDUM"}  # by the suffix of an observation's code


class Message(NamedTuple):
    """Its fields are the table's headers."""

    id: str
    accession: str  # with any other numbers that the study may be known by
    patient: str
    name: str
    birth_date: str
    status: str
    signed_at: str
    report: str


def holds_messages(path: Path) -> bool:
    """Whether it is such a file, or a folder with a file for each message."""
    return any(_files(path))


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        return filter(_is_message_file, [path])
    return filter(
        _is_message_file, sorted(file for file in path.iterdir() if file.suffix.lower() in (*MESSAGE_SUFFIXES, ".txt"))
    )


def _is_message_file(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        head = file.read(65_536).replace(b"\0", b"").decode("ascii", "ignore")
        return bool(HL7_START.match(head) or (head.lstrip().startswith(("{", "[")) and FHIR.search(head)))
    return False


def read_messages(path: Path) -> list[Message]:
    """Errors cite the first report as line 1."""
    messages: list[Message] = []
    for file in _files(path):
        text = read_text(file)
        try:
            messages += (
                _from_hl7(text)
                if HL7_START.match(text)
                else _from_fhir(file, list(json_values(file, text, _without_nulls)))
            )
        except InputError:
            raise
        except (AttributeError, LookupError, TypeError, AssertionError, binascii.Error):  # they may quote a field
            raise InputError(
                f"{file} is not valid HL7 or FHIR, after {len(messages)} reports. Export it again."
            ) from None
    if not messages:
        raise InputError(f"{path} holds no ORU message and no DiagnosticReport. Export the reports, or give a table.")
    return messages


def _from_hl7(text: str) -> Iterator[Message]:
    import hl7

    segments = re.sub(r"[\x0b\x1c]", "\n", text).strip()  # without MLLP's frames
    segments = NOT_A_SEGMENT.sub(r"\\.br\\", re.sub(r"\s*\n(?=[A-Z][A-Z0-9]{2}\|)", "\n", segments))
    for message in map(hl7.parse, hl7.split_file(segments.replace("\n", "\r"))):
        header, patient = message[0], None
        orders: list[tuple[Any, Any, list[Any]]] = []  # each with its patient and its further segments
        if not _field(header, 9).startswith("ORU"):
            continue
        for segment in message:
            match _field(segment, 0):
                case "PID":
                    patient = segment
                case "OBR":
                    orders.append((patient, segment, []))
                case "OBX" | "IPC" if orders:
                    orders[-1][2].append(segment)
        for number, (patient, order, _) in enumerate(orders):
            # One report for several orders has its text under the last of them.
            details = next((own for _, _, own in orders[number:] if own), [])
            yield _hl7_report(header, patient, order, details)


def _hl7_report(header: Any, patient: Any, order: Any, details: list[Any]) -> Message:
    lines = [segment for segment in details if _field(segment, 0) == "OBX"]
    codes = [_field(order, 25)] if _field(order, 25) else [_field(line, 11) for line in lines]
    report = _hl7_text([line for line in lines if HL7_STATUSES.get(_field(line, 11)) != "cancelled"])
    # By the standard, A is a partial result. Dictation systems use it for an addendum.
    known = HL7_STATUSES | {"": "final", "A": "addendum" if "ADDEND" in report.upper() else "preliminary"}
    statuses = {known.get(code.upper(), "preliminary") for code in codes}
    own = [_field(segment, 1) for segment in details if _field(segment, 0) == "IPC"]
    own.append(_field(order, 3) or _field(order, 2))
    if any(map(str.isdigit, _field(order, 18))):  # the accession number at some sites, and a modality at others
        own.append(_field(order, 18))
    numbers = list(dict.fromkeys(filter(None, map(_first, own))))
    ids = _field(patient, 3).split("~")
    return Message(
        id=next(iter(numbers), ""),
        accession=", ".join(numbers),
        patient=_first(next((id for id in ids if id.split("^")[4:5] in (["MR"], ["MRN"])), ids[0])),
        name=" ".join(_field(patient, 5).split("~")[0].split("^")[:3]),
        birth_date=_field(patient, 7)[:8],
        status=" ".join(sorted(statuses)),
        signed_at=_hl7_time(_field(order, 22) or _field(header, 7)),
        report=report,
    )


def _hl7_text(observations: list[Any]) -> str:
    parts = []
    for suffix, run in groupby(observations, lambda segment: _first(_field(segment, 3)).rpartition("&")[2].upper()):
        lines = (_field(segment, 5) for segment in run if _field(segment, 2).upper() in ("TX", "FT", "ST", ""))
        text = "\n".join(lines)
        text = without_escapes(text if "rtf1" in text else text.replace("~", "\n"))
        heading = HEADINGS.get(suffix, "")
        parts.append(f"{heading}: {text}" if heading and text.strip() and heading not in text.upper() else text)
    return "\n".join(parts).strip()


def _field(segment: Any, number: int) -> str:
    return str(segment[number]).strip() if segment and number < len(segment) else ""


def _first(field: str) -> str:
    return field.partition("^")[0].strip()


def _hl7_time(field: str) -> str:
    import hl7

    with suppress(ValueError):
        return str(hl7.parse_datetime(_first(field)) or "")
    return ""


def _from_fhir(path: Path, values: list[Any]) -> Iterator[Message]:
    resources = dict(_resources(values))
    for report in resources.values():
        if report.get("resourceType") == "DiagnosticReport":
            contained: dict[object, Any] = {
                f"#{resource.get('id')}": resource for resource in report.get("contained", ())
            }
            yield _fhir_report(path, report, ChainMap(contained, resources))


def _without_nulls(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {key: value for key, value in pairs if value is not None}


def _resources(values: list[Any]) -> Iterator[tuple[object, Any]]:
    """Each by the address that others refer to it with. A report's versions share theirs, so it gets its own key."""
    for value in values:
        if isinstance(value, list) or "entry" in value:
            yield from _resources(value if isinstance(value, list) else value["entry"])
            continue
        resource = value.get("resource", value)
        if resource.get("resourceType") == "DiagnosticReport":
            yield object(), resource
        else:
            yield f"{resource.get('resourceType')}/{resource.get('id')}", resource
            yield value.get("fullUrl") or object(), resource


def _fhir_report(path: Path, report: Any, resources: Mapping[Any, Any]) -> Message:
    def identifiers(reference: Any) -> list[Any]:
        inline = [reference["identifier"]] if "identifier" in reference else []
        return inline + resources.get(reference.get("reference", ""), {}).get("identifier", [])

    orders = [*report.get("basedOn", ()), *report.get("imagingStudy", ()), *report.get("study", ())]
    numbers = [*report.get("identifier", ()), *(number for order in orders for number in identifiers(order))]
    accessions = _values(numbers, "ACSN") or [str(report.get("id", ""))]
    subject = report.get("subject", {})
    patient = resources.get(subject.get("reference", ""), {})
    names = (f"{' '.join(name.get('given', ()))} {name.get('family', '')}" for name in patient.get("name", ()))
    forms = (form for form in report.get("presentedForm", ()) if _is_text(form))
    text = next((without_escapes(decoded(base64.b64decode(form["data"]), path)) for form in forms), "")
    conclusion = report.get("conclusion", "")
    if conclusion and "IMPRESSION" not in text.upper() and conclusion not in text:
        text = f"{text}\n\nIMPRESSION: {conclusion}".strip()
    return Message(
        id=accessions[0],
        accession=", ".join(accessions),
        patient=next(iter(_values(identifiers(subject), "MR")), ""),
        name=next(names, subject.get("display", "")),
        birth_date=patient.get("birthDate", ""),
        status=report.get("status", "unknown"),
        signed_at=report.get("meta", {}).get("lastUpdated") or report.get("issued", ""),
        report=text,
    )


def _values(identifiers: list[Any], kind: str) -> list[str]:
    """The identifiers of that kind or, if none says that it is, all."""
    typed = [
        item for item in identifiers if kind in (code.get("code") for code in item.get("type", {}).get("coding", ()))
    ]
    return list(dict.fromkeys(str(item["value"]) for item in typed or identifiers if item.get("value")))


def _is_text(attachment: Any) -> bool:
    return "data" in attachment and bool(re.match("text/|application/rtf", attachment.get("contentType", "text/")))
