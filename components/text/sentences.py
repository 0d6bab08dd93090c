"""A report's sentences, and which of them may stand in a report of given findings."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from glve_cedt.components.text.labeller.anatomy import ruled_out
from glve_cedt.components.text.labeller.labels import asserted, denied
from glve_cedt.components.text.protocols import words

BREAK = re.compile(r"(?<=\.)\s+")
# The mark of a removed word, and words that point to another sentence or to an earlier study.
UNFOUNDED = re.compile(
    r"\b(xxxx|again|stable|unchanged|prior|previous\w*|interval|compar\w+|persist\w+|redemonstrat\w+|remains?|new"
    r"|improv\w+|worsen\w+|resol\w+|since|similar|these|this)\b",
    re.IGNORECASE,
)


class Sentence(NamedTuple):
    text: str
    words: tuple[str, ...]
    asserts: frozenset[str]
    denies: frozenset[str]

    def fits(self, findings: Collection[str]) -> bool:
        """Whether it says something, agrees with `findings`, states no other finding, and has no UNFOUNDED word."""
        contradicts = not ruled_out(self.denies).isdisjoint(findings)
        says_something = bool(self.asserts or self.denies)
        return says_something and self.asserts <= set(findings) and not contradicts and not UNFOUNDED.search(self.text)


def sentences(report: str) -> list[Sentence]:
    return [_sentence(text) for text in BREAK.split(report.strip()) if text]


def repeats_itself(report: Sequence[Sentence]) -> bool:
    """Whether the report has a sentence whose subjects are all mentioned by other sentences too."""
    once: set[str] = set()
    again: set[str] = set()
    for sentence in report:
        subjects = sentence.asserts | sentence.denies
        again |= once & subjects
        once |= subjects
    return any(sentence.asserts <= again and sentence.denies <= again for sentence in report)


@lru_cache(maxsize=8_192)
def _sentence(text: str) -> Sentence:
    return Sentence(text, tuple(words(text)), asserted(text), denied(text))
