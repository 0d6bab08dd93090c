"""From a reporting system's rows to each study's signed report: its lines joined, its last version, its addenda."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

from dateutil import parser

from glve_cedt.components.data.cells import YEAR_LAST, day_first_options, id_key
from glve_cedt.components.data.table_io import Row, Table
from glve_cedt.components.text.sections import BODY, cut_addenda, headings, without_escapes
from glve_cedt.infra.errors import InputError

VERSION_COLUMNS = {
    "status": ("report status", "result status", "signed status", "signing status", "status"),
    "signed_at": (
        *("report version", "version", "signed at", "signed", "signed date", "date signed", "signed on", "signed time"),
        *("report finalized date", "finalized", "finalized date"),
        *("verified at", "issued", "report date", "result date"),
    ),
    "line": ("line", "line number", "line no", "line num", "line nbr", "sequence", "sequence number", "seq", "seq no"),
}
UNSIGNED = "unsigned"  # the cell that says why a row's study has no signed report
TEXTS = ("report", "impression")

log = logging.getLogger(__name__)


class Status(IntEnum):
    """Those up to CORRECTED are whole signed reports. Where times don't tell, a corrected one follows a final one."""

    FINAL = 0
    CORRECTED = 1
    ADDENDUM = 2
    PRELIMINARY = 3
    WITHDRAWN = 4


WORDS = {  # the first that fits is taken: an "addendum, pending" is not signed
    Status.WITHDRAWN: r"^[xwd]$|error|cancel|withdraw|retract|delete|void|reject|struck|invalid",
    Status.PRELIMINARY: (
        r"^p$|prelim|provisional|interim|draft|partial|registered|pending|await|dictated|transcribed|wet|progress"
        r"|unknown|incomplete|\b(un|not ?)(sign|verif|final|approv|auth)"
    ),
    Status.ADDENDUM: r"^a$|addend(um|a)",
    Status.CORRECTED: r"^c$|correct|amend|addended|append|revis|edit|modif",
    Status.FINAL: r"^f?$|final|signed|verif|approv|complete|auth|valid|released|reported",
}


class Version(NamedTuple):
    row: Row
    status: Status
    times: tuple[float, ...]  # by each order of day and month that the column allows; or its number

    @property
    def text(self) -> tuple[str, ...]:
        return tuple(self.row[name] for name in TEXTS)

    def is_after(self, other: "Version") -> bool:
        return bool(self.times and other.times) and all(a > b for a, b in zip(self.times, other.times, strict=True))


def signed_rows(source: object, table: Table) -> list[Row]:
    """Rows of a study that is unsigned stay, with UNSIGNED. So do versions that differ and have no order."""
    statuses = _statuses(source, table)
    options = day_first_options({row["signed_at"] for row in table})
    studies: dict[object, list[Row]] = defaultdict(list)
    for row in table:
        key = id_key(row["accession"]), row["id"], id_key(row["patient"])
        studies[key if any(key[:2]) else row.line].append(row)
    signed = []
    for rows in studies.values():
        if len(rows) == 1 and statuses[rows[0]["status"]] <= Status.CORRECTED:
            signed += rows
            continue
        versions = [
            Version(row, _by_its_text(row, statuses[row["status"]]), _times(row["signed_at"], options))
            for row in _with_lines_joined(rows)
        ]
        signed += _last_signed(versions)
    return sorted(signed, key=lambda row: row.line)


def _statuses(source: object, table: Table) -> dict[str, Status]:
    """By cell. A column called `status` may be about something else."""
    named = {
        cell: next((status for status, words in WORDS.items() if re.search(words, cell.lower())), None)
        for cell in {row["status"] for row in table}
    }
    strays = [row for row in table if named[row["status"]] is None]
    if not strays:
        return {cell: status for cell, status in named.items() if status is not None}
    fault = f"{source}, line {strays[0].line}: the column {table.used['status']} holds no report's status"
    if 2 * len(strays) <= sum(bool(row["status"]) for row in table):
        raise InputError(
            f"{fault}, such as final, preliminary, addendum or cancelled. Correct it, or rename the column."
        )
    log.warning("%s. Nor do most of its cells, so every report counts as signed.", fault)
    return dict.fromkeys(named, Status.FINAL)


def _with_lines_joined(rows: Sequence[Row]) -> list[Row]:
    """A version's lines start again at the first. If two versions can't be told apart, their rows stay as they are."""
    if not all(re.fullmatch(r"\d+(\.0*)?", row["line"]) for row in rows) or len({row["report"] for row in rows}) == 1:
        return list(rows)
    versions: dict[tuple[str, str], dict[float, Row]] = defaultdict(dict)
    for row in rows:
        same_line = versions[row["status"], row["signed_at"]].setdefault(float(row["line"]), row)
        if same_line["report"] != row["report"]:
            return list(rows)
    joined = []
    for by_number in versions.values():
        lines = [row for _, row in sorted(by_number.items())]
        impressions = dict.fromkeys(row["impression"] for row in lines)
        report = "\n".join(row["report"] for row in lines)
        joined.append(lines[0].with_cells(report=report.strip(), impression="\n".join(impressions).strip()))
    return joined


def _by_its_text(row: Row, status: Status) -> Status:
    """An addendum comes alone or with the whole report, and systems call both by either name."""
    if status >= Status.PRELIMINARY:
        return status
    original, addenda = cut_addenda(without_escapes(row["report"]))
    if not addenda:
        return status
    return Status.CORRECTED if original.strip() else Status.ADDENDUM


def _times(cell: str, day_first_options: Sequence[bool]) -> tuple[float, ...]:
    if re.fullmatch(r"[vV]?\d{1,5}([.,]\d+)?", cell):  # a version's number, or a spreadsheet's count of days
        return (float(cell.lstrip("vV").replace(",", ".")),) * len(day_first_options)
    with suppress(ValueError, OverflowError):
        options = (day_first and bool(YEAR_LAST.match(cell)) for day_first in day_first_options)
        return tuple(parser.parse(cell, dayfirst=day_first).timestamp() for day_first in options)
    return ()


def _last_signed(versions: Sequence[Version]) -> list[Row]:
    withdrawals = [version for version in versions if version.status == Status.WITHDRAWN]
    standing = [version for version in versions if all(map(version.is_after, withdrawals))]
    addenda = [version for version in standing if version.status == Status.ADDENDUM]
    whole = [version for version in standing if version.status <= Status.CORRECTED]
    whole = whole or [version for version in addenda if _is_whole(version.row["report"])]
    if not whole:
        unsigned = "only an addendum" if addenda else "report not signed"
        return [versions[0].row.with_cells(**{UNSIGNED: "report withdrawn" if withdrawals else unsigned})]
    last = [version for version in whole if not any(other.is_after(version) for other in whole)]
    status = max(version.status for version in last)
    last = [version for version in last if version.status == status]
    later = sorted((addendum for addendum in addenda if not last[0].is_after(addendum)), key=lambda one: one.times)
    # A study may also have a row for each image or radiologist.
    texts = {version.text for version in last}
    kept = (version.row for version in whole if version.text in texts and version.status == status)
    return [_with_addenda(row, (addendum.row for addendum in later)) for row in kept]


def _is_whole(report: str) -> bool:
    return any(heading.kind in BODY for heading in headings(without_escapes(report)))


def _with_addenda(row: Row, addenda: Iterable[Row]) -> Row:
    for addendum in addenda:
        text = without_escapes(" ".join(filter(None, (addendum[name] for name in TEXTS))))
        if text not in row["report"]:
            _, headed_addenda = cut_addenda(text)
            heading = "" if headed_addenda else "ADDENDUM: "
            row = row.with_cells(report=f"{without_escapes(row['report'])}\n\n{heading}{text}")
    return row
