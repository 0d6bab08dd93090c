"""Files of reports, each with an id: tables, JSON and JSON Lines, an annotation.json, or a manifest."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from glve_cedt.components.data.cells import is_empty
from glve_cedt.components.data.file_formats import holds_messages, json_values, read_text
from glve_cedt.components.data.records import MAX_REPORT_CHARACTERS, Study
from glve_cedt.components.data.report_versions import UNSIGNED, VERSION_COLUMNS, signed_rows
from glve_cedt.components.data.splits import ALL, SPLIT_NAMES
from glve_cedt.components.data.table_io import (
    ACCESSION_HEADERS,
    ID_HEADERS,
    IMPRESSION_HEADERS,
    PREDICTION_HEADERS,
    REFERENCE_HEADERS,
    REPORT_HEADERS,
    SPLIT_HEADERS,
    FrameTable,
    Row,
    Table,
    plain,
    read_table,
    unescaped,
)
from glve_cedt.components.text.draft import ONLY_DENIALS_RULE_OUT, sentences_alone
from glve_cedt.components.text.sections import has_headings, section_text, split_sections, without_escapes
from glve_cedt.components.text.wording import counted
from glve_cedt.infra.errors import InputError

IDS_SHOWN = 10
MISSING = object()  # for a key that a record lacks, since None stands for JSON's null

# Where a file has several such columns, scoring prefers the one that tells images apart.
ID_NAMES = ("id", "study id", "dicom id", "image id", "uid", *ID_HEADERS, *ACCESSION_HEADERS)
REPORT_NAMES = ("report", "report text", *REPORT_HEADERS)
REXRANK = {"prediction": "model prediction", "reference": "section findings"}  # ReXrank's keys for the two sides

Source = Path | str | FrameTable

log = logging.getLogger(__name__)


class ReportRow(NamedTuple):
    id: Any  # any JSON value, like the two texts, until `checked_reports` has passed them
    report: Any
    split: str
    impression: Any = ""


def read_reports(path: Source, section: str | None = None, needs_ids: bool = True) -> dict[str, str]:
    """Each id's report, in the order of the file: its `section` if one is named, or else the whole text.

    If `needs_ids` is false, the rows of a table without ids are numbered from 1.
    """
    if _suffix(path) == ".parquet":
        return {study.id: study.report for study in read_references(path, section)}
    rows = _read(path, PREDICTION_HEADERS, section, with_split=False, needs_ids=needs_ids)
    return {row.id: row.report for row in rows}


def read_references(path: Source, section: str | None = None) -> list[Study]:
    """The studies of every split. Where the file has no splits, they are all in ALL."""
    if _suffix(path) == ".parquet":
        return _manifest_references(Path(str(path)), section)
    rows = _read(path, REFERENCE_HEADERS, section, with_split=True)
    if not any(row.split for row in rows):
        return unsplit_studies({row.id: row.report for row in rows})
    if strays := [f"{row.id} ({row.split!r})" for row in rows if row.split.lower() not in SPLIT_NAMES]:
        raise InputError(f"{path} has an unknown split for {id_list(strays)}. Use train, val or test.")
    return [Study(row.id, row.id, SPLIT_NAMES[row.split.lower()], report=row.report) for row in rows]


def in_section(source: Source, texts: Sequence[tuple[str, str]], section: str) -> list[str]:
    """That section of each (report, impression) pair. A report without headings or an impression stays whole.

    Of a model's draft, only the sentences count, and not the template around them.
    """
    results, split_reports = [], []
    for report, impression in texts:
        if impression or has_headings(report):
            sections = split_sections(report, impression)
            split_reports.append((sections.findings, sections.impression))
            findings = sentences_alone(sections.findings) if ONLY_DENIALS_RULE_OUT in report else sections.findings
            report = section_text(findings, sections.impression, section)
        results.append(without_escapes(report))
    _note_other_section(source, split_reports, section)
    return results


def unsplit_studies(reports: Mapping[str, str]) -> list[Study]:
    return [Study(id, id, ALL, report=report) for id, report in reports.items()]


def checked_reports(source: Source, pairs: Iterable[tuple[Any, Any]]) -> dict[str, str]:
    """Turn (id, report) pairs from JSON or Python into text. A repeated id or an overlong report is refused."""
    reports = []
    for place, (id, report) in enumerate(pairs, start=1):
        id = _id(source, place, id)
        reports.append((id, _report(source, id, report)))
    if not reports:
        raise InputError(f"{source} holds no reports. Give at least one, with its id.")
    _refuse_repeats(source, [id for id, _ in reports], "ids")
    return dict(reports)


def id_list(ids: Iterable[str]) -> str:
    listed = sorted(ids)
    rest = len(listed) - IDS_SHOWN
    return ", ".join(listed[:IDS_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


def _suffix(source: Source) -> str:
    return "" if isinstance(source, FrameTable) else Path(source).suffix.lower()


def _manifest_references(path: Path, section: str | None) -> list[Study]:
    from glve_cedt.components.data.manifest import read_manifest, read_studies  # pyarrow is slow to import

    studies = [study for study in read_studies(read_manifest(path)) if study.report or study.impression]
    if not studies:
        raise InputError(f"{path} holds labelled images and no reports. Use a manifest of studies with reports.")
    if not section:
        return studies
    _note_other_section(path, [(study.report, study.impression) for study in studies], section)
    return [replace(study, report=section_text(study.report, study.impression, section)) for study in studies]


def _note_other_section(source: Source, sections: Sequence[tuple[str, str]], section: str) -> None:
    """Warn if the (findings, impression) pairs have text outside the chosen section."""
    other = "impression" if section == "findings" else "findings"
    count = sum(1 for findings, impression in sections if section_text(findings, impression, other))
    if count and section != "both":
        log.warning("%s: passing over the %s in %d of the reports. --section both reads all.", source, other, count)


def _read(
    path: Source, side_names: Sequence[str], section: str | None, with_split: bool, needs_ids: bool = True
) -> list[ReportRow]:
    """`side_names` are the headers for one side of a comparison: predictions or references."""
    is_json = _suffix(path) in (".json", ".jsonl", ".ndjson") and not holds_messages(Path(str(path)))
    rows = (
        list(_json_rows(Path(str(path)), side_names))
        if is_json
        else _table_rows(path, side_names, with_split, needs_ids)
    )
    reports = checked_reports(path, [(row.id, row.report) for row in rows])
    texts = list(reports.values())
    if section:
        impressions = [_report(path, id, row.impression) for id, row in zip(reports, rows, strict=True)]
        texts = in_section(path, list(zip(texts, impressions, strict=True)), section)
    return [ReportRow(id, text, row.split) for id, text, row in zip(reports, texts, rows, strict=True)]


def _table_rows(path: Source, side_names: Sequence[str], with_split: bool, needs_ids: bool) -> list[ReportRow]:
    columns: dict[str, Sequence[str]] = {
        "id": ID_NAMES,
        "report": (*side_names, *REPORT_NAMES, *IMPRESSION_HEADERS),
        "side": side_names,
        "split": SPLIT_HEADERS,
        "impression": IMPRESSION_HEADERS,
        **VERSION_COLUMNS,
    }
    optional = ["side", "split", "impression"] if needs_ids else ["side", "split", "impression", "id"]
    table = read_table(path, columns, [*optional, *VERSION_COLUMNS])
    if "id" not in table.used:
        for number, row in enumerate(table, start=1):
            row["id"] = str(number)
    column = "side" if any(row["side"] for row in table) else "report"
    # Beside a column of predictions, an impression is the reference's. A table's only text is read whole.
    uses_impression = table.used[column] != table.used.get("impression") and (with_split or column == "report")
    rows = []
    for row in _signed(path, table) if column == "report" else table:
        split = row["split"] if with_split else ""
        impression = row["impression"] if uses_impression else ""
        rows.append(ReportRow(unescaped(row["id"]), unescaped(row[column]), split, impression))
    return rows


def _signed(source: Source, table: Table) -> list[Row]:
    rows = signed_rows(source, table)
    if unsigned := Counter(filter(None, (row[UNSIGNED] for row in rows))):
        log.warning("%s: left out, for want of a signed report: %s.", source, counted(unsigned))
    return [row for row in rows if not row[UNSIGNED]]


def _json_rows(path: Path, side_names: Sequence[str]) -> Iterator[ReportRow]:
    side_names = (*side_names, REXRANK[side_names[0]])
    names = (*side_names, *REPORT_NAMES)
    for place, (record, key, group) in enumerate(_records(path, names), start=1):
        if not isinstance(record, dict) or _field(record, names) is MISSING:
            raise InputError(f'{path}: entry {place} has no report. Write each as {{"id": "...", "report": "..."}}.')
        split = _field(record, SPLIT_HEADERS, "") if group is None else group
        # Beside a key for the prediction, an impression is the reference's.
        is_prediction = side_names[0] == PREDICTION_HEADERS[0] and _field(record, side_names) is not MISSING
        impression = "" if is_prediction else _field(record, (*IMPRESSION_HEADERS, "section impression"), "")
        yield ReportRow(_field(record, ID_NAMES, key), _field(record, names), str(split or "").strip(), impression)


def _records(path: Path, report_names: Sequence[str]) -> Iterator[tuple[Any, str | None, str | None]]:
    """Each record, with the id and the split that the structure around it gives."""
    for value in json_values(path, read_text(path), partial(_without_repeated_keys, path)):
        if not isinstance(value, dict):
            yield from ((record, None, None) for record in (value if isinstance(value, list) else [value]))
        elif _field(value, ID_NAMES) is not MISSING or isinstance(_field(value, report_names), str):
            yield value, None, None
        elif groups := {key: group for key, group in value.items() if _is_records(group)}:
            # An annotation.json, or a list of records inside a wrapper with other keys.
            splits = {key: group for key, group in groups.items() if key.lower() in SPLIT_NAMES}
            for key, group in (splits or groups).items():
                yield from ((record, None, key if splits else None) for record in group)
        else:
            for key, item in value.items():
                yield (item if isinstance(item, dict) else {"report": item}), key, None


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _without_repeated_keys(path: Path, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        _refuse_repeats(path, [key for key, _ in pairs], "keys")
    return mapping


def _field(record: Mapping[str, Any], names: Sequence[str], default: Any = MISSING) -> Any:
    """The value under the first of `names` that the record has, in any spelling."""
    values = {plain(key): value for key, value in record.items()}
    return next((values[name] for name in map(plain, names) if name in values), default)


def _id(source: Source, place: int, id: Any) -> str:
    if isinstance(id, float) and id.is_integer():
        id = int(id)
    if id is None or isinstance(id, dict | list) or not str(id).strip():
        raise InputError(f"{source}: entry {place} has no id. Give each report its study's id.")
    return _encodable(str(id).strip())


def _report(source: Source, id: str, report: Any) -> str:
    if isinstance(report, list) and len(report) == 1:  # pycocoevalcap's own form
        report = report[0]
    if report is None or report != report or (isinstance(report, str) and is_empty(report)):
        return ""
    if not isinstance(report, str):
        raise InputError(f"{source}: the report of {id} is a {type(report).__name__}. Give one text for each study.")
    if len(report) > MAX_REPORT_CHARACTERS:
        raise InputError(
            f"{source}: the report of {id} has {len(report):,} characters, over the limit of "
            f"{MAX_REPORT_CHARACTERS:,}. Look for an unmatched quote, or shorten it."
        )
    return _encodable(report)


def _encodable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which no output could hold."""
    return text.encode(errors="replace").decode()


def _refuse_repeats(source: Source, names: Sequence[str], what: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{source} has repeated {what}: {id_list(repeated)}. Keep one report for each study.")
