"""From a file's bytes to text, or to a workbook's rows."""

import gzip
import io
import json
import math
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes
from python_calamine import CalamineError, CalamineWorkbook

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
