"""Reading CSV and TSV tables as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

from glve_cedt.infra.errors import InputError

SEPARATORS = ",;\t|"
MAX_TITLE_ROWS = 30
MAX_TEXT_BYTES = 512 * 2**20


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_TEXT_BYTES // 2**20} MB for a text file.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path} can't be read: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, "CSV UTF-8").') from error


def read_table(
    path: Path | str, columns: Mapping[str, Sequence[str]], optional: Sequence[str] = ()
) -> list[dict[str, str]]:
    """The rows of a table, each with every name of `columns`; an `optional` column that is absent reads as "".

    `columns` maps a name to the other spellings of its header, the preferred first. Letter case, spaces and
    punctuation in a header don't count.
    """
    text = read_text(Path(path))
    spellings = _spellings(columns, optional)
    separator, start, header = _find_header(path, text, spellings, optional)
    places = {name: _place(path, header, words) for name, words in spellings.items()}

    lines = io.StringIO(text)
    skipped = len(list(islice(lines, start + 1)))
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True)
    rows, line = [], skipped + 1
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw] + [""] * (len(header) - len(raw))
            if any(cells[len(header) :]):
                raise InputError(
                    f"{path}, line {line}: {len(cells)} cells under a header of {len(header)}. "
                    f"Put double quotes around text that contains {separator!r}."
                )
            repeats_header = all(_plain(cell) == title for cell, title in zip(cells, header, strict=False))
            if any(cells) and not repeats_header:
                rows.append({name: "" if place is None else cells[place] for name, place in places.items()})
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Look for an unmatched double quote there.") from error
    return rows


def has_columns(path: Path, columns: Mapping[str, Sequence[str]], optional: Sequence[str] = ()) -> bool:
    """Whether a file starts like such a table. Only its head is read."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            _find_header(path, file.read(65536), _spellings(columns, optional), optional)
    except (OSError, InputError):
        return False
    return True


def _spellings(columns: Mapping[str, Sequence[str]], optional: Sequence[str]) -> dict[str, list[str]]:
    return {name: [_plain(word) for word in (name, *columns.get(name, ()))] for name in (*columns, *optional)}


def _plain(title: str) -> str:
    return re.sub(r"[\W_]+", "", title).casefold()


def _find_header(
    path: Path | str, text: str, spellings: Mapping[str, list[str]], optional: Sequence[str]
) -> tuple[str, int, list[str]]:
    """The separator, line index and titles of the line that names the most columns."""
    candidates = [
        (separator, index, [_plain(cell) for cell in next(csv.reader([line[:65536]], delimiter=separator))])
        for index, line in enumerate(islice(io.StringIO(text), MAX_TITLE_ROWS + 1))
        for separator in SEPARATORS
    ]
    if not text.strip():
        raise InputError(f"{path} is empty. It needs a header with the columns {', '.join(spellings)}.")

    def absent(header: list[str]) -> list[str]:
        return [name for name, words in spellings.items() if not set(words) & set(header)]

    def missing(header: list[str]) -> list[str]:
        return [name for name in absent(header) if name not in optional]

    best = min(candidates, key=lambda candidate: (len(missing(candidate[2])), len(absent(candidate[2]))))
    if names := missing(best[2]):
        raise InputError(
            f"{path} has no column for {', '.join(names)}. Add a header row that names "
            f"{', '.join(name for name in spellings if name not in optional)}, separated by commas, semicolons or tabs."
        )
    return best


def _place(path: Path | str, header: list[str], words: list[str]) -> int | None:
    for word in words:
        if header.count(word) > 1:
            raise InputError(f"{path} has {header.count(word)} columns named {word}. Rename or remove all but one.")
        if word in header:
            return header.index(word)
    return None
