"""Reports that are filled-in forms. In "Pleural effusion: There is none", the field's name states nothing."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from glve_cedt.components.text.labeller.lexicon import Meaning
from glve_cedt.components.text.labeller.scope import JOINERS, State

DENIALS = frozenset({"negation_before", "negation_after"})
HEDGES = frozenset({"hedge_before", "hedge_after"})
BEFORE_A_DENIAL = frozenset({"turn", "verb", "pronoun"})  # "there is no", "it is absent"


class Field(NamedTuple):
    """The positions of a field's terms in a sentence."""

    name: range  # empty unless it names findings
    answer: range
    has_colon: bool  # or else a dash


def field_states(
    sentence: Sequence[Meaning], dashes: Collection[int], subjects: Sequence[Collection[str]]
) -> Iterator[tuple[int, State]]:
    """Yields the position and state of each finding that names a field, where the field's answer decides the state.

    `dashes` are the positions of the terms that have a dash after them. `subjects` has the subjects of each term.
    """
    fields = _fields(sentence, dashes)
    for field in fields:
        answer = [sentence[index] for index in field.answer if not sentence[index].cues & {"sentence_end", "comma"}]
        spoken_of = {subject for index in field.answer for subject in subjects[index]}
        # In "pneumothorax: no, effusion: yes", the first answer doesn't reach the second field.
        is_on_one_line = field is not fields[0] and 0 in fields[0].name and field.has_colon == fields[0].has_colon
        for index in field.name:
            if not sentence[index].findings.isdisjoint(spoken_of) or (field.has_colon and not answer):
                yield index, State.UNSTATED
            elif _denies(answer, field.has_colon):
                yield index, State.ABSENT
            elif is_on_one_line:
                yield index, State.UNCERTAIN if answer and answer[0].cues & HEDGES else State.PRESENT


def _fields(sentence: Sequence[Meaning], dashes: Collection[int]) -> list[Field]:
    colons = {index for index, term in enumerate(sentence) if "colon" in term.cues}
    name_ends = sorted(colons | {index + 1 for index in dashes})
    names = [_name(sentence, end) for end in name_ends]
    answer_ends = [*(name.start for name in names[1:]), len(sentence)]
    return [
        Field(name, range(name.stop + 1 if name.stop in colons else name.stop, end), name.stop in colons)
        for name, end in zip(names, answer_ends, strict=False)
    ]


def _name(sentence: Sequence[Meaning], end: int) -> range:
    """Finds a field's name, such as "effusion" or "effusion/pneumothorax". "Small effusion" is not a name."""
    start = end
    if start and sentence[start - 1].findings:
        start -= 1
        while start >= 2 and sentence[start - 1].cues & JOINERS and sentence[start - 2].findings:
            start -= 2
    is_described = start == 1 and bool(sentence[0].sizes)
    return range(end, end) if is_described else range(start, end)


def _denies(answer: Sequence[Meaning], after_colon: bool) -> bool:
    """A dash also joins statements, as in "cardiomegaly - no edema". So after one, only a bare "no" is an answer."""
    said = [term for term in answer if term.cues.isdisjoint(BEFORE_A_DENIAL)]
    if not said:
        return False
    if not after_colon:
        return len(said) == 1 and not said[0].cues.isdisjoint(DENIALS)
    calls_normal = any("normal" in term.qualities for term in said[:4]) and not (said[0].sizes or said[0].sides)
    return not said[0].cues.isdisjoint(DENIALS) or calls_normal
