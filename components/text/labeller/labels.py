"""What a report asserts, by rules and a lexicon: its facts, and from them the 14 CheXpert findings.

A fact is a finding that the report names, or what it says of anatomy ("the heart is enlarged"). This is not CheXbert.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from glve_cedt.components.text.labeller.anatomy import (
    CHANGE,
    ENLARGEMENTS,
    WHOLE,
    denied_as_new,
    descriptions,
    is_left_open,
    only_compared,
    parts_outside_the_lungs,
    unchanged_subjects,
)
from glve_cedt.components.text.labeller.lexicon import Lexicon, Meaning, Term, is_english, load_lexicon
from glve_cedt.components.text.labeller.scope import (
    BREAKS,
    END,
    State,
    field_states,
    sentences,
    term_states,
    with_queries_as_hedges,
    without_asides,
)

CAN_ENLARGE = {*ENLARGEMENTS, "vessels", "hila", "aorta", "lymph_nodes", "thyroid"}
ONLY_IN_THE_LUNGS = {"lung_opacity", "lung_lesion", "cavity"}
DASH = re.compile(r"\s-|-\s|--|[–—=(]")

FINDINGS = (
    "enlarged_cardiomediastinum",
    "cardiomegaly",
    "lung_opacity",
    "lung_lesion",
    "edema",
    "consolidation",
    "pneumonia",
    "atelectasis",
    "pneumothorax",
    "pleural_effusion",
    "pleural_other",
    "fracture",
    "support_devices",
    "no_finding",
)
MAIN_FINDINGS = ("cardiomegaly", "lung_opacity")  # a report that leaves these open doesn't call the study normal
PRECEDENCE = (State.ABSENT, State.UNCERTAIN, State.PRESENT)  # "no left effusion, small right effusion" is present


class Fact(NamedTuple):
    """`subject` is a finding or a part of the anatomy. For a part, absent means normal and present abnormal."""

    subject: str
    state: State
    start: int
    end: int
    details: frozenset[str]  # sizes and sides


def facts(text: str, lexicon: Lexicon | None = None) -> list[Fact]:
    """Returns the report's facts, in the order of the text. Text in another language has none."""
    found = _facts_and_comparisons(text, lexicon or load_lexicon())
    return [fact for fact in found if not fact.subject.startswith(CHANGE)]


@lru_cache(maxsize=8_192)  # several scores ask about each report
def _facts_and_comparisons(text: str, lexicon: Lexicon) -> tuple[Fact, ...]:
    scanned = lexicon.scan(text)
    if not is_english(text, scanned, lexicon):
        return ()
    return tuple(
        fact._replace(start=terms[fact.start].start, end=terms[fact.end].end)
        for terms in map(without_asides, with_queries_as_hedges(sentences(scanned)))
        for fact in _sentence_facts(tuple(term.meaning for term in terms), _before_dashes(terms, text))
    )


def _before_dashes(terms: Sequence[Term], text: str) -> tuple[int, ...]:
    """Returns the positions of the findings that have a dash after them."""
    return tuple(
        index
        for index, (term, following) in enumerate(pairwise(terms))
        if term.meaning.findings and DASH.search(text, term.end, following.start)
    )


@lru_cache(maxsize=8_192)  # reports are built from few sentence patterns
def _sentence_facts(sentence: tuple[Meaning, ...], dashes: tuple[int, ...]) -> list[Fact]:
    """In these facts, `start` and `end` are the positions of the first and last terms, and not offsets in the text."""
    scoped = term_states(sentence)
    unchanged = list(unchanged_subjects(sentence))
    for index in denied_as_new(sentence, scoped):
        scoped[index] = State.UNSTATED
        unchanged += [WHOLE, *sorted(sentence[index].findings)]
    details = _details(sentence)
    described = descriptions(sentence)
    found = []
    for part, quality in described.items():
        verdicts = _verdicts(sorted(sentence[part].anatomy), min(sentence[quality].qualities), scoped[quality])
        first, last = sorted((part, quality))
        found += [Fact(subject, state, first, last, frozenset(details[quality])) for subject, state in verdicts]
    subjects = [set(term.findings) for term in sentence]
    for fact in found:
        subjects[fact.start].add(fact.subject)
    for index, state in field_states(sentence, dashes, subjects):
        scoped[index] = state
    used = set(described.values())
    for index, (term, state) in enumerate(zip(sentence, scoped, strict=True)):
        named = _named(sentence, index, state)
        found += [Fact(subject, state, index, index, frozenset(details[index])) for subject in named]
        nothing_abnormal = "abnormal" in term.qualities and state == State.ABSENT and index not in used
        if nothing_abnormal or (state == State.PRESENT and _calls_all_normal(sentence, term)):
            found.append(Fact(WHOLE, State.ABSENT, index, index, frozenset()))
    found += [Fact(CHANGE + subject, State.ABSENT, 0, len(sentence) - 1, frozenset()) for subject in unchanged]
    return sorted((fact for fact in found if fact.state != State.UNSTATED), key=lambda fact: fact.start)


def _named(sentence: Sequence[Meaning], index: int, state: State) -> list[str]:
    """Returns the term's findings. A density outside the lungs is an abnormality of the part that it lies in."""
    findings = sentence[index].findings
    if findings & ONLY_IN_THE_LUNGS and (parts := parts_outside_the_lungs(sentence, index)):
        findings = (findings - ONLY_IN_THE_LUNGS) | (frozenset() if state == State.ABSENT else parts)
    return sorted(findings)


def _calls_all_normal(sentence: Sequence[Meaning], term: Meaning) -> bool:
    """Whether the term calls the whole study normal, as in "normal study" or the one-word sentence "Normal."."""
    if "all_normal" in term.cues:
        return not any(other.findings or other.anatomy for other in sentence)
    return "normal" in term.qualities and sum("sentence_end" not in other.cues for other in sentence) == 1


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
            details[index] = waiting
            waiting, last = set(), index
        elif term.cues & BREAKS:
            if last is not None:
                details[last] |= waiting
            if last is not None or "and" not in term.cues:  # "left and right effusions" keeps its "left"
                waiting, last = set(), None
        else:
            waiting.update(term.sizes, term.sides)
    return details


class Mention(NamedTuple):
    """`text[start:end]` speaks of `finding`. Mentions may overlap: "hydropneumothorax" is two."""

    finding: str
    state: str
    start: int
    end: int


def mentions(text: str, lexicon: Lexicon | None = None) -> list[Mention]:
    """Returns every mention of a finding, in the order of the text. `no_finding` has none."""
    found = facts(text, lexicon)
    return [Mention(fact.subject, fact.state.value, fact.start, fact.end) for fact in found if fact.subject in FINDINGS]


def states(text: str, lexicon: Lexicon | None = None) -> dict[str, str]:
    """Labels each finding or part of the anatomy that the text mentions as present, absent or uncertain.

    One that is only unchanged has the label `change_in_NAME`, which is absent.
    """
    found = _facts_and_comparisons(text, lexicon or load_lexicon())
    said = {fact.subject: fact.state.value for fact in sorted(found, key=lambda fact: PRECEDENCE.index(fact.state))}
    superseded = {CHANGE + subject for subject in said if subject != WHOLE}  # by a statement of the subject itself
    return {subject: state for subject, state in said.items() if subject not in superseded}


def label(text: str, lexicon: Lexicon | None = None) -> dict[str, str]:
    """Labels each of the 14 findings that the text mentions as present, absent or uncertain.

    `no_finding` is present where the text speaks of the image and states no abnormality, devices aside.
    """
    labels = states(text, lexicon)
    if is_normal(labels):
        labels["no_finding"] = State.PRESENT.value
    return {finding: labels[finding] for finding in FINDINGS if finding in labels}


def is_normal(said: Mapping[str, str]) -> bool:
    """`said` is the result of `states`. It is empty for a text that the labeller can't parse, which is not normal."""
    if any(is_left_open(finding, said) for finding in (*MAIN_FINDINGS, *only_compared(said)) if finding in FINDINGS):
        return False
    describes_image = any(not subject.startswith(CHANGE) for subject in said)
    is_abnormal = any(state != State.ABSENT for subject, state in said.items() if subject != "support_devices")
    return describes_image and not is_abnormal


def stated(text: str, lexicon: Lexicon | None = None) -> frozenset[str]:
    """Returns those of the 14 findings that are present or uncertain."""
    return frozenset(finding for finding, state in label(text, lexicon).items() if state != State.ABSENT)


def asserted(text: str) -> frozenset[str]:
    """Returns every subject that is present or uncertain, also outside the 14 findings, such as a tortuous aorta."""
    return frozenset(fact.subject for fact in facts(text) if fact.state != State.ABSENT)


def denied(text: str) -> frozenset[str]:
    return frozenset(fact.subject for fact in facts(text) if fact.state == State.ABSENT)
