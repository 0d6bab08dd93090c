"""A report's sentences: which may stand in a report of given findings, and how surely each is worded.

The terms of certainty are those of Brigham and Women's Hospital's Diagnostic Certainty Scale.
"""

import re
from collections.abc import Collection, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from glve_cedt.components.text.labeller.anatomy import ruled_out
from glve_cedt.components.text.labeller.labels import asserted, denied
from glve_cedt.components.text.protocols import words
from glve_cedt.components.text.wording import capitalised

BREAK = re.compile(r"(?<=\.)\s+")
# The mark of a removed word, and words that point to another sentence or to an earlier study.
UNFOUNDED = re.compile(
    r"\b(xxxx|again|stable|unchanged|prior|previous\w*|interval|compar\w+|persist\w+|redemonstrat\w+|remains?|new"
    r"|improv\w+|worsen\w+|resol\w+|since|similar|these|this)\b",
    re.IGNORECASE,
)

KEY = {
    "no qualifier": "98 % or more",
    "most likely": "90 to 98 %",
    "likely": "75 to 90 %",
    "may, possible": "25 to 75 %",
}
HEDGING_WORDS = ("be", "likely", "may", "most", "possible", "present")  # all that `qualified` may add
COPULA = re.compile(r"\b(is|are|appears?)( to be)?\b")
SEEN = re.compile(r"^ (seen|noted|identified|demonstrated|visualized|evident)\b")
OTHER_VERB = re.compile(r"\b(has|have|was|were|shows?|reveals?|demonstrates?|remains?|suggests?)\b")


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


class Certainty(IntEnum):
    POSSIBLE = 0
    LIKELY = 1
    MOST_LIKELY = 2
    CERTAIN = 3


LEAST_PROBABILITY = {Certainty.CERTAIN: 0.98, Certainty.MOST_LIKELY: 0.9, Certainty.LIKELY: 0.75}
TERMS = {Certainty.POSSIBLE: "possible", Certainty.LIKELY: "likely", Certainty.MOST_LIKELY: "most likely"}


def certainty_of(probability: float) -> Certainty:
    return next((level for level, least in LEAST_PROBABILITY.items() if probability >= least), Certainty.POSSIBLE)


def qualified(statement: str, certainty: Certainty) -> str | None:
    """A flat statement with the term for this certainty, or None if its grammar has no place for one."""
    if certainty == Certainty.CERTAIN:
        return statement
    verbs = list(COPULA.finditer(statement))
    if len(verbs) > 1 or OTHER_VERB.search(statement) or (statement.startswith("There ") and not verbs):
        return None
    if not verbs:
        phrase = re.sub(r"^(an?|the) ", "", statement[0].lower() + statement[1:]).removesuffix(".")
        if phrase.endswith((" seen", " noted", " present")):
            phrase = phrase.rpartition(" ")[0]
        return f"{capitalised(TERMS[certainty])} {phrase}."
    [verb] = verbs
    copula = {"appears": "is", "appear": "are"}.get(verb[1], verb[1])
    hedged = "may be" if certainty == Certainty.POSSIBLE else f"{copula} {TERMS[certainty]}"
    return statement[: verb.start()] + hedged + SEEN.sub(" present", statement[verb.end() :])
