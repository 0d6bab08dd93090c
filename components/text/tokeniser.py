"""The writer's tokeniser. Unlike the scoring protocol, it keeps decimals and commas, and can restore sentences.

It masks dates and long numbers. They could identify a patient, and no image shows them.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_

from glve_cedt.models import END, START, UNKNOWN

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

SPECIAL = ("<pad>", "<start>", "<end>", "<unk>")
TOKEN = re.compile(r"\d+\.\d+|[^\W_]+(?:[-'/][^\W_]+)*|[.,%]")
LIST_NUMBER = re.compile(r"(^|[.:]\s|\n)\s*\d{1,2}[.)]\s")
SENTENCE_START = re.compile(r"(?:^|\. )\w")
ANONYMISED = re.compile(r"\bxxxx\b")  # IU X-ray's mark for a removed word


def without_dates_and_long_numbers(text: str) -> str:
    if not any(map(str.isdigit, text)):
        return text
    for pattern in (DATE, PART_OF_A_DATE, LONG_NUMBER):
        text = pattern.sub(REMOVED, text)
    return text


def tokenise(text: str) -> list[str]:
    """Returns lower-case words and punctuation marks. A text with any word ends in one full stop.

    Dates and long numbers are masked, so that none enters a vocabulary.
    """
    tokens: list[str] = []
    text = without_dates_and_long_numbers(text)
    for token in [*TOKEN.findall(LIST_NUMBER.sub(". ", text.lower())), "."]:
        if token not in ".," or (tokens and tokens[-1] not in ".,"):
            tokens.append(token)
        elif tokens and token == ".":
            tokens[-1] = "."
    return tokens


def detokenise(tokens: Iterable[str]) -> str:
    text = re.sub(r" ([.,%])", r"\1", " ".join(tokens)).strip(" ,")
    text = ANONYMISED.sub("XXXX", text if text.endswith(".") else f"{text}.")
    return SENTENCE_START.sub(lambda start: start[0].upper(), text)


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        self.words = tuple(words)
        self._tokens = (*SPECIAL, *words)
        self._ids = {token: index for index, token in enumerate(self._tokens)}

    @classmethod
    def of(cls, patients: Iterable[Iterable[str]], min_count: int, also: Iterable[str] = ()) -> "Vocabulary":
        """Takes each patient's reports. For each patient, a word counts as often as any single report has it."""
        counts: Counter[str] = Counter()
        for reports in patients:
            counts.update(reduce(or_, (Counter(tokenise(report)) for report in reports)))
        return cls(sorted({".", *also} | {word for word, count in counts.items() if count >= min_count}))

    def __len__(self) -> int:
        return len(self._tokens)

    def ids(self, report: str) -> list[int]:
        return [self._ids.get(token, UNKNOWN) for token in tokenise(report)]

    def encode(self, report: str, max_tokens: int) -> list[int]:
        return [START, *self.ids(report)[:max_tokens], END]

    def decode(self, ids: Iterable[int]) -> str:
        return detokenise(self._tokens[index] for index in ids)
