"""Wording a statement as surely as its probability allows.

The terms are those of Brigham and Women's Hospital's Diagnostic Certainty Scale.
"""

import re
from enum import IntEnum

from glve_cedt.components.text.wording import capitalised


class Certainty(IntEnum):
    POSSIBLE = 0
    LIKELY = 1
    MOST_LIKELY = 2
    CERTAIN = 3


LEAST_PROBABILITY = {Certainty.CERTAIN: 0.98, Certainty.MOST_LIKELY: 0.9, Certainty.LIKELY: 0.75}
TERMS = {Certainty.POSSIBLE: "possible", Certainty.LIKELY: "likely", Certainty.MOST_LIKELY: "most likely"}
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
