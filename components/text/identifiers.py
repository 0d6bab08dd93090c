"""Masking dates and long numbers. They could identify a patient, and no image shows them."""

import re

REMOVED = "XXXX"  # IU X-ray's mark for a removed word. The editor keeps it out of reports.
MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?)\.?"
)
DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
YEAR = r"(?:\d{4}|'?\d\d)"
DATE = re.compile(
    r"(?<![\w.])(?:\d{4}([/.-])\d\d?\1\d\d?|\d\d?([/.-]) ?\d\d?\2 ?(?:\d{4}|\d\d)|\d{8}"
    rf"|{DAY}[ /-]?(?:of )?{MONTH},?[ /-]?{YEAR}|{MONTH} ?{DAY},? {YEAR})(?!\w)",
    re.IGNORECASE,
)
PART_OF_A_DATE = re.compile(
    rf"\b(?:(?!may){MONTH} \d\d?(?:st|nd|rd|th)?|\d\d?(?:st|nd|rd|th)? (?!may){MONTH})(?!\w)", re.IGNORECASE
)
# A word with four digits in a row, or digits in three or more groups: a year, a record's number, a phone number.
LONG_NUMBER = re.compile(r"\(?\b\d{2,}\)?(?:[ .-]\d{3,}){2,}\b|\b(?:\d+[/.-]){0,4}\w*?\d{4}\w*(?:[/.-]\d\w*)*")


def without_dates_and_long_numbers(text: str) -> str:
    if not any(map(str.isdigit, text)):
        return text
    for pattern in (DATE, PART_OF_A_DATE, LONG_NUMBER):
        text = pattern.sub(REMOVED, text)
    return text
