"""The writer's tokeniser. Unlike the scoring protocol, it keeps decimals and commas, and can restore sentences."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_

from glve_cedt.components.text.identifiers import without_dates_and_long_numbers
from glve_cedt.models.tokens import END, START, UNKNOWN

SPECIAL = ("<pad>", "<start>", "<end>", "<unk>")
TOKEN = re.compile(r"\d+\.\d+|[^\W_]+(?:[-'/][^\W_]+)*|[.,%]")
LIST_NUMBER = re.compile(r"(^|[.:]\s|\n)\s*\d{1,2}[.)]\s")
SENTENCE_START = re.compile(r"(?:^|\. )\w")
ANONYMISED = re.compile(r"\bxxxx\b")  # IU X-ray's mark for a removed word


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
