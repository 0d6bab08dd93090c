"""Empty cells, ids, and a study's sex, age and date, as tables and DICOM headers write them."""

import re
from collections.abc import Collection, Iterable
from datetime import date, timedelta
from decimal import Decimal
from functools import lru_cache

from dateutil import parser

# How people, R, pandas, SQL and spreadsheets write that there is no value.
EMPTY = {
    *("", "-", "--", "–", "—", "na", "n/a", "n.a.", "<na>", "nan", "none", "null", "(null)", "\\n"),
    *("#n/a", "#nv", "#name?", "#null!", "#num!", "#ref!", "#value!", "#div/0!"),
}
GROUPED = re.compile(r"[1-9]\d{0,2}([,.'’\u00a0\u202f])\d{3}(?:\1\d{3})*(?:[.,]0{1,2})?")
WITH_DECIMALS = re.compile(r"(\d+)[.,]0{1,2}")
AS_TEXT = re.compile(r"=\s*\"([^\"]*)\"|'(\w.*)")  # the two ways to keep a number's leading zeros in a spreadsheet
SCIENTIFIC = re.compile(r"\d(?:[.,](\d+))?[Ee]\+(\d{2})")


def is_empty(cell: str) -> bool:
    return cell.strip().lower() in EMPTY


def identifier(cell: str, decimal_comma: bool = False) -> str:
    """An id without the number format that a spreadsheet gave it. Raises ValueError if that has cost digits.

    `1.451` is a grouped number only in a table from a country with a `decimal_comma`.
    """
    if text := AS_TEXT.fullmatch(cell):
        return text[1] or text[2] or ""
    if number := WITH_DECIMALS.fullmatch(cell):
        return number[1]
    number = GROUPED.fullmatch(cell)
    if number and (number[1] != "." or decimal_comma):
        return re.sub(r"[.,]0{1,2}$|\D", "", cell)
    if number := SCIENTIFIC.fullmatch(cell):
        if len(number[1] or "") < int(number[2]):
            raise ValueError("a spreadsheet has rounded an id to a form such as 1.45E+11, and its last digits are lost")
        return f"{Decimal(cell.replace(',', '.')).normalize():f}"
    return cell


ADULT, MAX_AGE = 18, 120  # years
YEARS_IN = {"y": 1, "m": 1 / 12, "w": 7 / 365.25, "d": 1 / 365.25}
SEXES = {
    **dict.fromkeys(("f", "female", "woman", "w"), "F"),
    **dict.fromkeys(("m", "male", "man"), "M"),
    **dict.fromkeys(("o", "other"), "O"),
}
YEAR_LAST = re.compile(r"(\d{1,2})([/.-])(\d{1,2})\2\d{2,4}\b")


def patient_id(cell: str) -> str:
    """007, 7 and 7.0 are one patient, so that a trip through a spreadsheet moves nobody to another split."""
    number = re.fullmatch(r"0*(\d+)(?:\.0+)?", cell)
    return number[1] if number else cell


def id_key(cell: str) -> str:
    """A key that is equal for two spellings of a patient's, an accession's or a study's id."""
    return patient_id(cell).casefold()


def sex_named(cell: str) -> str:
    return SEXES.get(cell.strip().lower(), "")


@lru_cache(maxsize=4096)
def age_in_years(cell: str) -> float | None:
    """Parse `58`, `58.0`, `058Y` or `3 months`. Return None for an impossible age, of which NIH's table has a few."""
    found = re.fullmatch(r"(\d{1,3}(?:[.,]\d+)?)\+? ?(?:([ymwd])[a-z./ ]*)?", cell.strip().lower())
    if not found:
        return None
    years = float(found[1].replace(",", ".")) * YEARS_IN[found[2] or "y"]
    return round(years, 2) if years <= MAX_AGE else None


@lru_cache(maxsize=65_536)
def iso_date(cell: str, day_first: bool = False) -> str:
    """The date as YYYY-MM-DD, or YYYY for a bare year. It is empty if the cell holds neither."""
    text = cell.strip().removesuffix(".0")
    if re.fullmatch(r"[2-5]\d{4}", text):  # a spreadsheet's count of days
        return (date(1899, 12, 30) + timedelta(int(text))).isoformat()
    if len(re.findall(r"\d+|[A-Za-z]{3,}", text)) < 3 and not re.fullmatch(r"\d{8}(\d{4,6})?", text):
        return text if re.fullmatch(r"(19|20)\d\d", text) else ""
    try:
        return parser.parse(text, dayfirst=day_first, ignoretz=True).date().isoformat()
    except (ValueError, OverflowError):
        return ""


def day_first_options(cells: Iterable[str]) -> tuple[bool, ...]:
    """Whether the day comes before the month in a column's dates. Both answers, if the column doesn't show it."""
    year_last = list(filter(None, map(YEAR_LAST.match, cells)))
    day_first = any(int(found[1]) > 12 or found[2] == "." for found in year_last)
    month_first = any(int(found[3]) > 12 for found in year_last)
    return (False, True) if year_last and day_first == month_first else (day_first,)


def iso_dates(cells: Collection[str]) -> tuple[dict[str, str], bool]:
    """Parse a column's dates, and say if their order of day and month is ambiguous. If so, only the year is kept."""
    year_last, options = set(filter(YEAR_LAST.match, cells)), day_first_options(cells)
    day_first, is_ambiguous = options[0], len(options) > 1
    dates = {cell: iso_date(cell, day_first and cell in year_last) for cell in cells}
    if is_ambiguous:
        dates |= {cell: dates[cell][:4] for cell in year_last}
    return dates, is_ambiguous
