"""What a report only compares with an earlier study. "No new effusion" doesn't say whether there is an old one."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby

from glve_cedt.components.text.labeller.anatomy import ENLARGEMENTS, WHOLE, is_place, ruled_out
from glve_cedt.components.text.labeller.lexicon import Meaning
from glve_cedt.components.text.labeller.scope import BREAKS, JOINERS, State

CHANGE = "change_in_"  # before a subject. Such a label is always absent.


def denied_as_new(sentence: Sequence[Meaning], states: Sequence[State]) -> list[int]:
    """Returns the positions of the terms that are denied only as new or worse.

    "New" reaches along a list, up to an item with a word of its own: "no new opacity or displaced fracture".
    """
    positions: list[int] = []
    is_reached = False  # by the last "new"
    follows_finding = False  # within that reach
    for index, (term, state) in enumerate(zip(sentence, states, strict=True)):
        is_item = bool(term.findings or (term.qualities and not term.sizes))
        has_own_word = follows_finding and not (is_item or term.cues & JOINERS)
        if "new" in term.cues:
            is_reached, follows_finding = True, False
        elif state != State.ABSENT or "negation_before" in term.cues or has_own_word:
            is_reached = follows_finding = False
        if is_reached:
            follows_finding |= bool(term.findings)
            if is_item and state == State.ABSENT:
                positions.append(index)
    return positions


def unchanged_subjects(sentence: Sequence[Meaning]) -> Iterator[str]:
    """Yields the parts that are called unchanged. A finding that is, as in "stable effusion", is simply there."""
    if any("rest_unchanged" in term.cues for term in sentence):
        yield WHOLE
    if not any("unchanged" in term.cues for term in sentence):
        return
    if not any(term.findings or term.anatomy or "pronoun" in term.cues for term in sentence):
        yield WHOLE
    for clause in _split(sentence, {"turn"}):
        if any("unchanged" in term.cues for term in clause):
            for phrase in _split(clause, BREAKS):
                if not any(term.findings for term in phrase):
                    parts = (term.anatomy for index, term in enumerate(phrase) if not is_place(phrase, index))
                    yield from (ENLARGEMENTS.get(part, part) for anatomy in parts for part in sorted(anatomy))


def only_compared(said: Mapping[str, str]) -> set[str]:
    """The subjects of the `change_in_` labels."""
    return {subject.removeprefix(CHANGE) for subject in said if subject.startswith(CHANGE)}


def is_left_open(finding: str, said: Mapping[str, str]) -> bool:
    """Whether the labels `said` have the finding only as unchanged: by its name, its part or the whole study."""
    unchanged = only_compared(said)
    if not unchanged or finding in said:
        return False
    normal = [subject for subject, state in said.items() if state == State.ABSENT]
    is_covered = not unchanged.isdisjoint((WHOLE, "lungs")) or finding in ruled_out(unchanged - said.keys())
    return is_covered and finding not in ruled_out(normal)


def _split(terms: Sequence[Meaning], cues: Collection[str]) -> list[list[Meaning]]:
    groups = groupby(terms, lambda term: term.cues.isdisjoint(cues))
    return [list(group) for is_between, group in groups if is_between]
