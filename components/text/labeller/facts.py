"""What a report asserts: the findings that it names, and what it says of anatomy ("the heart is enlarged")."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from glve_cedt.components.text.labeller.anatomy import descriptions
from glve_cedt.components.text.labeller.lexicon import Lexicon, Meaning
from glve_cedt.components.text.labeller.scope import BREAKS, END, State, sentences, states

ENLARGEMENTS = {"heart": "cardiomegaly", "mediastinum": "enlarged_cardiomediastinum"}
WHOLE = "chest"  # what "no acute disease" speaks of
CAN_ENLARGE = {*ENLARGEMENTS, "vessels", "hila", "aorta", "lymph_nodes", "thyroid"}


class Fact(NamedTuple):
    """`subject` is a finding or a part of the anatomy. For a part, absent means normal and present abnormal."""

    subject: str
    state: State
    start: int
    end: int
    details: frozenset[str]  # sizes and sides


@lru_cache(maxsize=8_192)  # several scores ask about each report
def facts(text: str, lexicon: Lexicon) -> tuple[Fact, ...]:
    """The report's facts, in the order of the text."""
    return tuple(
        Fact(subject, state, terms[first].start, terms[last].end, details)
        for terms in sentences(lexicon.scan(text))
        for subject, state, first, last, details in _sentence_facts(tuple(term.meaning for term in terms))
    )


@lru_cache(maxsize=8_192)  # reports are built from few sentence patterns
def _sentence_facts(sentence: tuple[Meaning, ...]) -> list[Fact]:
    """Facts whose `start` and `end` are the positions of their first and last terms."""
    scoped, details = states(sentence), _details(sentence)
    described = descriptions(sentence)
    found = []
    for part, quality in described.items():
        verdicts = _verdicts(sorted(sentence[part].anatomy), min(sentence[quality].qualities), scoped[quality])
        span = min(part, quality), max(part, quality)
        found += [Fact(subject, state, *span, frozenset(details[quality])) for subject, state in verdicts]
    used = set(described.values())
    for index, (term, state) in enumerate(zip(sentence, scoped, strict=True)):
        found += [Fact(finding, state, index, index, frozenset(details[index])) for finding in sorted(term.findings)]
        if "abnormal" in term.qualities and state == State.ABSENT and index not in used:
            found.append(Fact(WHOLE, state, index, index, frozenset()))
    return sorted((fact for fact in found if fact.state != State.UNSTATED), key=lambda fact: fact.start)


def _verdicts(parts: Sequence[str], quality: str, state: State) -> list[tuple[str, State]]:
    if quality == "normal" or state == State.ABSENT:
        return [(ENLARGEMENTS.get(part, part), State.ABSENT) for part in parts]
    if quality == "abnormal":
        return [(part, state) for part in parts if part != WHOLE]
    if quality == "borderline" and state == State.PRESENT:
        state = State.UNCERTAIN
    if "mediastinum" in parts:  # a wide cardiomediastinal outline doesn't say that the heart is the cause
        parts = ["mediastinum"]
    return [(ENLARGEMENTS.get(part, part), state) for part in parts if part in CAN_ENLARGE]


def _details(sentence: Sequence[Meaning]) -> dict[int, set[str]]:
    """Sizes and sides belong to the next finding of their phrase or, failing that, to the last."""
    details: dict[int, set[str]] = defaultdict(set)
    waiting: set[str] = set()
    last = None
    for index, term in enumerate([*sentence, END]):
        if term.findings or "enlarged" in term.qualities:
            details[index], waiting, last = waiting, set(), index
        elif term.cues & BREAKS:
            if last is not None:
                details[last] |= waiting
            if last is not None or "and" not in term.cues:  # "left and right effusions" keeps its "left"
                waiting, last = set(), None
        else:
            waiting.update(term.sizes, term.sides)
    return details
