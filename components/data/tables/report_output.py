"""Writing reports and tables for other programs to read."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import atomic, write_json

# A spreadsheet takes a cell that starts like this for a formula, unless an apostrophe comes first.
FORMULA = re.compile(r"'*[=+\-@]")


def write_reports(path: Path, reports: Mapping[str, str]) -> None:
    if path.suffix.lower() == ".json":
        write_json(path, [{"id": id, "report": report} for id, report in reports.items()])
    elif path.suffix.lower() == ".csv":
        write_csv(path, [("id", "report"), *reports.items()])
    else:
        raise InputError(f"{path}: reports are written as .csv or .json. Change the name's ending.")


def reports_csv(reports: Mapping[str, str]) -> str:
    return _csv([("id", "report"), *reports.items()])


def write_csv(path: Path, rows: Iterable[Sequence[str]]) -> None:
    with atomic(path) as partial:
        partial.write_text(_csv(rows), encoding="utf-8", newline="")


def unescaped(cell: str) -> str:
    """A cell as it was before `write_csv` kept it from running as a formula."""
    return cell.removeprefix("'") if FORMULA.match(cell) else cell


def _csv(rows: Iterable[Sequence[str]]) -> str:
    """Every cell is quoted, and none can run as a formula."""
    text = io.StringIO()
    cells = ([f"'{cell}" if FORMULA.match(cell) else cell for cell in map(str.strip, row)] for row in rows)
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(cells)
    return text.getvalue()
