"""Files of reports, each with an id: tables, JSON and JSON Lines, an annotation.json, or a manifest."""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from glve_cedt.components.data.records import MAX_REPORT_CHARACTERS, Study
from glve_cedt.components.data.splits import SPELLINGS as SPLIT_NAMES
from glve_cedt.components.data.tables import headers
from glve_cedt.components.data.tables.cells import is_empty
from glve_cedt.components.data.tables.report_output import FORMULA
from glve_cedt.components.data.tables.table import read_table
from glve_cedt.components.data.tables.table_files import read_text
from glve_cedt.components.text.sections import has_headings, section_text, split_sections
from glve_cedt.infra.errors import InputError

IDS_SHOWN = 10
UNSPLIT = "all"  # the split of references that name none

# Where a file has several such columns, scoring prefers the one that tells images apart.
ID_NAMES = ("id", "study id", "dicom id", "image id", "uid", *headers.ID)
REPORT_NAMES = ("report", "report text", *headers.REPORT)
REXRANK = {"prediction": "model prediction", "reference": "section findings"}  # its keys for the two sides

log = logging.getLogger(__name__)


class ReportRow(NamedTuple):
    id: Any  # any JSON value, like the two texts, until `checked_reports` has passed them
    report: Any
    split: str
    impression: Any = ""


def read_reports(path: Path | str, section: str | None = None, needs_ids: bool = True) -> dict[str, str]:
    """Each id's report, in the order of the file: that section of it, or else the text as it stands.

    Unless it `needs_ids`, the rows of a table without any are numbered from 1.
    """
    path = Path(path)
    if path.suffix.lower() == ".parquet":
        return {study.id: study.report for study in read_references(path, section)}
    return {
        row.id: row.report for row in _read(path, headers.PREDICTION, section, with_split=False, needs_ids=needs_ids)
    }


def read_references(path: Path | str, section: str | None = None) -> list[Study]:
    """The studies of every split. Where the file has no splits, they are all in UNSPLIT."""
    path = Path(path)
    if path.suffix.lower() == ".parquet":
        return _manifest_references(path, section)
    rows = _read(path, headers.REFERENCE, section, with_split=True)
    if not any(row.split for row in rows):
        return unsplit_studies({row.id: row.report for row in rows})
    if strays := [f"{row.id} ({row.split!r})" for row in rows if row.split.lower() not in SPLIT_NAMES]:
        raise InputError(f"{path} has an unknown split for {some_ids(strays)}. Use train, val or test.")
    return [Study(row.id, row.id, SPLIT_NAMES[row.split.lower()], (), row.report) for row in rows]


def in_section(source: Path | str, texts: Sequence[tuple[str, str]], section: str) -> list[str]:
    """From pairs of a report and any impression beside it. A report with neither that nor headings stays whole."""
    split = [
        split_sections(report, impression) if impression or has_headings(report) else None
        for report, impression in texts
    ]
    _note_other_section(source, [one[:2] for one in split if one], section)
    return [section_text(*one[:2], section) if one else report for one, (report, _) in zip(split, texts, strict=True)]


def unsplit_studies(reports: Mapping[str, str]) -> list[Study]:
    return [Study(id, id, UNSPLIT, (), report) for id, report in reports.items()]


def checked_reports(source: Path | str, pairs: Iterable[tuple[Any, Any]]) -> dict[str, str]:
    """(id, report) pairs from JSON or Python as text, with each id once and each report within the limit."""
    reports = []
    for place, (id, report) in enumerate(pairs, start=1):
        id = _id(source, place, id)
        reports.append((id, _report(source, id, report)))
    if not reports:
        raise InputError(f"{source} holds no reports. Give at least one, with its id.")
    _refuse_repeats(source, [id for id, _ in reports], "ids")
    return dict(reports)


def some_ids(ids: Iterable[str]) -> str:
    listed = sorted(ids)
    rest = len(listed) - IDS_SHOWN
    return ", ".join(listed[:IDS_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


def _manifest_references(path: Path, section: str | None) -> list[Study]:
    from glve_cedt.components.data.manifest import read_manifest, read_studies  # pyarrow is slow to import

    studies = [study for study in read_studies(read_manifest(path)) if study.report or study.impression]
    if not studies:
        raise InputError(f"{path} holds labelled images and no reports. Use a manifest of studies with reports.")
    if not section:
        return studies
    _note_other_section(path, [(study.report, study.impression) for study in studies], section)
    return [replace(study, report=section_text(study.report, study.impression, section)) for study in studies]


def _note_other_section(source: Path | str, sections: Sequence[Sequence[str]], section: str) -> None:
    other = {"findings": 1, "impression": 0}.get(section)
    if other is not None and (count := sum(bool(one[other]) for one in sections)):
        name = ("findings", "impression")[other]
        log.warning("%s: passing over the %s in %d of the reports. --section both reads all.", source, name, count)


def _read(
    path: Path, own_names: Sequence[str], section: str | None, with_split: bool, needs_ids: bool = True
) -> list[ReportRow]:
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    rows = list(_json_rows(path, own_names)) if is_json else _table_rows(path, own_names, with_split, needs_ids)
    reports = checked_reports(path, [(row.id, row.report) for row in rows])
    texts = list(reports.values())
    if section:
        impressions = [_report(path, id, row.impression) for id, row in zip(reports, rows, strict=True)]
        texts = in_section(path, list(zip(texts, impressions, strict=True)), section)
    return [ReportRow(id, text, row.split) for id, text, row in zip(reports, texts, rows, strict=True)]


def _table_rows(path: Path, own_names: Sequence[str], with_split: bool, needs_ids: bool) -> list[ReportRow]:
    own = own_names[0]
    columns = {"id": ID_NAMES, "report": (*own_names, *REPORT_NAMES, *headers.IMPRESSION), own: own_names}
    optional = {own: own_names, "split": headers.SPLIT, "impression": headers.IMPRESSION}
    table = read_table(path, columns | optional, optional if needs_ids else [*optional, "id"])
    if "id" not in table.used:
        for number, row in enumerate(table, start=1):
            row["id"] = str(number)
    column = own if any(row[own] for row in table) else "report"
    # Beside a column of predictions, an impression is the reference's. A table's only text is read whole.
    is_own = table.used[column] != table.used.get("impression") and (with_split or column == "report")
    return [
        ReportRow(_unescaped(row["id"]), _unescaped(row[column]), row["split"] * with_split, row["impression"] * is_own)
        for row in table
    ]


def _unescaped(cell: str) -> str:
    return cell.removeprefix("'") if FORMULA.match(cell) else cell


def _json_rows(path: Path, own_names: Sequence[str]) -> Iterator[ReportRow]:
    own_names = (*own_names, REXRANK[own_names[0]])
    names = (*own_names, *REPORT_NAMES)
    for place, (record, key, group) in enumerate(_records(path, names), start=1):
        if not isinstance(record, dict) or _field(record, names) is ...:
            raise InputError(f'{path}: entry {place} has no report. Write each as {{"id": "...", "report": "..."}}.')
        split = _field(record, headers.SPLIT, "") if group is None else group
        is_own = own_names[0] != headers.PREDICTION[0] or _field(record, own_names) is ...
        impression = _field(record, (*headers.IMPRESSION, "section impression"), "") if is_own else ""
        yield ReportRow(_field(record, ID_NAMES, key), _field(record, names), str(split or "").strip(), impression)


def _records(path: Path, report_names: Sequence[str]) -> Iterator[tuple[Any, str | None, str | None]]:
    """Each record, with the id and the split that the structure around it gives."""
    for value in _json_values(path):
        if not isinstance(value, dict):
            yield from ((record, None, None) for record in (value if isinstance(value, list) else [value]))
        elif _field(value, ID_NAMES) is not ... or isinstance(_field(value, report_names), str):
            yield value, None, None
        elif groups := {key: group for key, group in value.items() if _is_records(group)}:
            # An annotation.json, or a list of records inside a wrapper with other keys.
            splits = {key: group for key, group in groups.items() if key.lower() in SPLIT_NAMES}
            for key, group in (splits or groups).items():
                yield from ((record, None, key if splits else None) for record in group)
        else:
            yield from (
                (item if isinstance(item, dict) else {"report": item}, key, None) for key, item in value.items()
            )


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _json_values(path: Path) -> Iterator[Any]:
    """One value for JSON, and one for each line of JSON Lines."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            _refuse_repeats(path, [key for key, _ in pairs], "keys")
        return mapping

    text, end = read_text(path), 0
    # NaN is how pandas writes an empty report.
    decoder = json.JSONDecoder(object_pairs_hook=unique, parse_constant=lambda _: None, strict=False)
    while start := re.compile(r"\S").search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except InputError:
            raise
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid JSON ({error}). Correct it; a table needs a .csv name.") from None
        yield value


def _field(record: Mapping[str, Any], names: Sequence[str], default: Any = ...) -> Any:
    """The value under the first of `names` that the record has, in any spelling. None is a value: JSON's null."""
    values = {headers.plain(key): value for key, value in record.items()}
    return next((values[name] for name in map(headers.plain, names) if name in values), default)


def _id(source: Path | str, place: int, id: Any) -> str:
    if isinstance(id, float) and id.is_integer():
        id = int(id)
    if id is None or isinstance(id, dict | list) or not str(id).strip():
        raise InputError(f"{source}: entry {place} has no id. Give each report its study's id.")
    return _encodable(str(id).strip())


def _report(source: Path | str, id: str, report: Any) -> str:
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


def _refuse_repeats(source: Path | str, names: Sequence[str], what: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{source} has repeated {what}: {some_ids(repeated)}. Keep one report for each study.")
