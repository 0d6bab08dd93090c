"""The one table parser, and the writer of tables for other programs.

It reads CSV, TSV and workbooks as people and spreadsheets save them, HL7 and FHIR reports, and pandas DataFrames.
"""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from glve_cedt.components.data.cells import identifier, is_empty
from glve_cedt.components.data.file_formats import (
    WORKBOOK_SUFFIXES,
    Message,
    cell_text,
    holds_messages,
    read_messages,
    read_sheets,
    read_text,
)
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import atomic, write_json

ID_HEADERS = ("id", "study id", "study", "uid", "accession", "accession number", "accession no", "dicom id", "image id")
PATIENT_HEADERS = (
    *("patient", "patient id", "subject id", "subject"),
    *("mrn", "patient mrn", "pat mrn", "pat mrn id", "medical record number", "patient number"),
)
REPORT_HEADERS = ("report", "findings", "report text", "text", "caption", "reports", "narrative")
IMPRESSION_HEADERS = ("impression", "impressions", "conclusion")
ACCESSION_HEADERS = ("accession", "accession number", "accession no", "accession id", "acc", "acc no", "acc num")
SEX_HEADERS = ("sex", "gender", "patient sex", "patient gender")
AGE_HEADERS = ("age", "patient age", "age years")
DATE_HEADERS = ("date", "study date", "exam date", "date of exam")
STATION_HEADERS = ("station", "station name", "scanner")
SPLIT_HEADERS = ("split", "set", "subset")
VIEW_HEADERS = ("view", "view position", "projection", "frontal/lateral")
# One file may hold both predictions and references, each in a column that is named for it.
PREDICTION_HEADERS = (
    "prediction",
    "predicted",
    "generated",
    "predicted report",
    "generated report",
    "hypothesis",
    "pred",
)
REFERENCE_HEADERS = ("reference", "reference report", "ground truth", "gt", "target")


def plain(title: str) -> str:
    """Letter case, spaces and punctuation in a header don't count."""
    return re.sub(r"[\W_]+", "", title).casefold()


OF_IMAGES = ("frontal", "lateral", "image", "images")


def is_frame(value: object) -> bool:
    """It is told without importing pandas."""
    return hasattr(value, "columns") and hasattr(value, "iloc")


@dataclass(frozen=True)
class FrameTable:
    """Its cells as text, as a file would have them. Messages call it by its name, and count its rows from 1."""

    name: str
    titles: list[str]
    rows: list[list[str]]

    def __str__(self) -> str:
        return self.name

    @classmethod
    def of(cls, frame: Any, name: str) -> "FrameTable":
        """Where no column has ids, the index has them."""
        if not set(map(plain, map(str, frame.columns))) & set(map(plain, ID_HEADERS)):
            frame = frame.assign(id=frame.index.to_flat_index())
        cells = frame.astype(object).where(frame.notna(), "").to_numpy().tolist()
        titles = [str(title).strip() for title in frame.columns]
        for title, *column in zip(titles, *cells, strict=True):
            if plain(title) in OF_IMAGES and any(map(_is_image, column)):
                raise InputError(
                    f"{name}'s column {title} holds images. A table takes their paths; `read` takes an image."
                )
        return cls(name, titles, [list(map(_text, row)) for row in cells])


def _is_image(cell: object) -> bool:
    return isinstance(cell, bytes) or getattr(cell, "ndim", 0) > 1 or hasattr(cell, "getbands")


def _text(cell: object) -> str:
    if isinstance(cell, list | tuple):
        return ";".join(map(str, cell))
    return "" if _is_image(cell) else cell_text(cell)


TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", *WORKBOOK_SUFFIXES)
SEPARATORS = ",;\t|"
MAX_TITLE_ROWS = 30
TOTAL = re.compile(
    r"(?:(?:grand|sub)[ -]?)?(?:totals?|sum|count|mean|average|summe|gesamt|totale|totaal)(?:[ :(].{0,20})?",
    re.IGNORECASE,
)
NUMBER = re.compile(r"[-+]?[\d.,' ]+%?")
ID_COLUMNS = ("id", "patient", "accession")  # by our names for them

Columns = Mapping[str, Sequence[str]]  # each column's possible headers, the preferred first; none means its name


class MissingColumn(InputError):
    name = ""  # our name for the first missing column


class Row(dict[str, str]):
    """Cells by our names for the columns. An absent column, or a cell such as `NA`, is "" and takes no memory."""

    __slots__ = ("line",)
    line: int  # messages cite this and never a cell, which may name a patient

    def __missing__(self, name: str) -> str:
        return ""

    def with_cells(self, **cells: str) -> "Row":
        row = Row(self | cells)
        row.line = self.line
        return row


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    used: dict[str, str]  # by name, the header that it was found under
    ignored: dict[str, str]  # by header, the first value of each other column

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def columns_note(self) -> str:
        used = [title if plain(title) == plain(name) else f"{title} (as {name})" for name, title in self.used.items()]
        return f"Columns used: {', '.join(used)}. Ignored: {', '.join(self.ignored) or 'none'}."


class Sheet(NamedTuple):
    titles: list[str]
    lines: Iterable[tuple[int, list[str]]]  # below the header, each with its number
    separator: str = ""


def read_table(path: Path | str | FrameTable, columns: Columns, optional: Collection[str] = ()) -> Table:
    spellings = _spellings(columns, optional)
    titles, lines, separator = _find_sheet(Path(path) if isinstance(path, str) else path, spellings, optional)
    header = list(map(plain, titles))
    places = {name: _place(path, header, words) for name, words in spellings.items() if set(words) & set(header)}
    first_values = {place: "" for place in range(len(titles)) if place not in places.values()}  # of the other columns
    rows = []
    for line, raw in lines:
        cells = [cell.strip() for cell in raw] + [""] * (len(header) - len(raw))
        if len(header) == 1 and separator:  # a list of texts has no need to quote its commas
            cells = [f"{separator} ".join(filter(None, cells))]
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells under a header of {len(header)}. "
                f"Put double quotes around text that contains {separator!r}."
            )
        if not any(cells) or all(plain(cell) == title for cell, title in zip(cells, header, strict=False)):
            continue
        if _is_totals_row(cells):
            continue
        row = Row((name, cells[place]) for name, place in places.items() if not is_empty(cells[place]))
        row.line = line
        try:
            row.update({name: identifier(row[name], separator == ";") for name in ID_COLUMNS if name in row})
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}. Export the table again, with ids as text.") from None
        rows.append(row)
        first_values |= {place: cells[place] for place, value in first_values.items() if is_empty(value)}
    ignored = {titles[i] or f"column {i + 1}": value for i, value in first_values.items() if titles[i] or value}
    return Table(rows, {name: titles[place] for name, place in places.items()}, ignored)


def read_cells(path: Path, required: Collection[str], names: Collection[str]) -> list[dict[str, str]]:
    """Each row's cells as they stand, by their headers. A header that spells one of the `names` takes that name."""
    titles, lines, _ = _find_sheet(path, _spellings(dict.fromkeys(required, ()), ()), ())
    spelt = {plain(name): name for name in (*required, *names)}
    titles = [spelt.get(plain(title), title) for title in titles]
    return [dict.fromkeys(titles, "") | dict(zip(titles, cells, strict=False)) for _, cells in lines if any(cells)]


def has_columns(path: Path, columns: Columns, optional: Collection[str] = ()) -> bool:
    try:
        _find_sheet(path, _spellings(columns, optional), optional)
    except InputError:
        return False
    return True


def _is_totals_row(cells: Sequence[str]) -> bool:
    """Whether the row is a word such as "Total" with nothing but numbers beside it."""
    first, *others = filter(None, cells)
    return bool(TOTAL.fullmatch(first)) and all(NUMBER.fullmatch(cell) or is_empty(cell) for cell in others)


def _spellings(columns: Columns, optional: Collection[str]) -> dict[str, list[str]]:
    return {name: list(map(plain, columns.get(name) or [name])) for name in (*columns, *optional)}


def _find_sheet(path: Path | FrameTable, spellings: Mapping[str, list[str]], optional: Collection[str]) -> Sheet:
    """The header is the line that names the most columns."""

    def absent(sheet: Sheet) -> list[str]:
        header = set(map(plain, sheet.titles))
        return [name for name, words in spellings.items() if header.isdisjoint(words)]

    def missing(sheet: Sheet) -> list[str]:
        return [name for name in absent(sheet) if name not in optional]

    if isinstance(path, FrameTable):
        by_sheet = {"": [Sheet(path.titles, enumerate(path.rows, start=1))]}
    elif holds_messages(path):
        rows = [list(map(str, message)) for message in read_messages(path)]
        by_sheet = {"": [Sheet(list(Message._fields), enumerate(rows, start=1))]}
    elif path.suffix.lower() in WORKBOOK_SUFFIXES:
        by_sheet = _workbook_candidates(path)
    else:
        by_sheet = {"": _text_candidates(path)}
    best = {
        name: min(candidates, key=lambda sheet: (len(missing(sheet)), len(absent(sheet))))
        for name, candidates in by_sheet.items()
        if candidates
    }
    required = ", ".join(name for name in spellings if name not in optional)
    if not best:
        header = f"a header with the columns {required}" if required else "a header"
        raise InputError(f"{path} is empty. It needs {header}.")
    fitting = [name for name, sheet in best.items() if not missing(sheet)]
    if len(fitting) > 1:
        raise InputError(f"{path} has such a table on the sheets {' and '.join(fitting)}. Put all rows on one sheet.")
    if not fitting:
        names = missing(min(best.values(), key=lambda sheet: len(missing(sheet))))
        error = MissingColumn(f"{path} has no column for {', '.join(names)}. Add a header row that names {required}.")
        error.name = names[0]
        raise error
    return best[fitting[0]]


def _workbook_candidates(path: Path) -> dict[str, list[Sheet]]:
    """For each sheet, the table that it would be with each of its first rows as the header."""
    return {
        name: [
            Sheet([title.strip() for title in row], islice(enumerate(rows, start=1), index + 1, None))
            for index, row in enumerate(rows[: MAX_TITLE_ROWS + 1])
        ]
        for name, rows in read_sheets(path).items()
    }


def _text_candidates(path: Path) -> list[Sheet]:
    """The table that the file would be with each of its first lines as the header, and each separator."""
    text = read_text(path)
    return [
        Sheet(
            [title.strip() for title in next(csv.reader([line[:65536]], delimiter=separator, skipinitialspace=True))],
            _lines(path, text, index + 1, separator),
            separator,
        )
        for index, line in enumerate(islice(_split_lines(text[: 2**20]), MAX_TITLE_ROWS + 1))
        if line.strip()
        for separator in SEPARATORS
    ]


def _lines(path: Path, text: str, skipped: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    below_header = islice(_split_lines(text), skipped, None)
    rows = csv.reader(below_header, delimiter=separator, strict=True, skipinitialspace=True)
    line = skipped + 1
    try:
        for cells in rows:
            yield line, cells
            line = skipped + rows.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Look for an unmatched double quote there.") from error


def _split_lines(text: str) -> Iterator[str]:
    """Yield the lines one at a time, since a copy of a large set's table would take gigabytes."""
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def _place(path: object, header: list[str], words: list[str]) -> int:
    word = next(word for word in words if word in header)
    if header.count(word) > 1:
        raise InputError(f"{path} has {header.count(word)} columns named {word}. Rename or remove all but one.")
    return header.index(word)


# A spreadsheet takes a cell that starts like this for a formula, unless an apostrophe comes first.
FORMULA = re.compile(r"'*[=+\-@]")


def write_reports(path: Path, reports: Mapping[str, str]) -> None:
    if path.suffix.lower() == ".json":
        write_json(path, [{"id": id, "report": report} for id, report in reports.items()])
    else:
        write_csv(path, [("id", "report"), *reports.items()])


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
