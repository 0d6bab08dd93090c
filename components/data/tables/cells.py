"""Recognising empty cells, and undoing the number formats that spreadsheets give to ids."""

import re
from decimal import Decimal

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
