"""How far each negation, hedge and mention of history reaches in a sentence.

A report may be a filled-in form. In "Pleural effusion: There is none", the field's name states nothing.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from glve_cedt.components.text.labeller.lexicon import Meaning, Term

JOINERS = frozenset({"comma", "and", "or"})
BREAKS = JOINERS | {"turn"}
PHRASE_ENDS = BREAKS | {"sentence_end", "verb", "place", "negation_before"}
LONGEST_ASIDE = 12  # terms
HEDGE = Meaning(cues=frozenset({"hedge_before", "hedge_after", "opener"}))
END = Meaning(cues=frozenset({"turn"}))  # stands in for the terms before and after a sentence

DENIALS = frozenset({"negation_before", "negation_after"})
HEDGES = frozenset({"hedge_before", "hedge_after"})
BEFORE_A_DENIAL = frozenset({"turn", "verb", "pronoun"})  # "there is no", "it is absent"


class State(StrEnum):
    """Each state overrides those above it: "no opacity to suggest pneumonia" denies pneumonia despite the hedge."""

    PRESENT = "present"
    UNCERTAIN = "uncertain"
    ABSENT = "absent"
    UNSTATED = "unstated"


FORCE = list(State).index
BEFORE = {
    "history": State.UNSTATED,
    "negation_before": State.ABSENT,
    "resolution": State.ABSENT,
    "hedge_before": State.UNCERTAIN,
}


def sentences(terms: Sequence[Term]) -> Iterator[list[Term]]:
    """Yields the sentences outside history sections. Such a section is one sentence long unless a heading ends it."""
    last_heading = max((term.start for term in terms if "report_heading" in term.meaning.cues), default=-1)
    sentence: list[Term] = []
    skipping = False
    for term in terms:
        cues = term.meaning.cues
        if not skipping:
            sentence.append(term)
        if cues & {"history_heading", "report_heading", "sentence_end"}:
            yield sentence
            sentence = []
            in_history = skipping and "sentence_end" in cues and term.start < last_heading
            skipping = in_history or "history_heading" in cues
    yield sentence


def term_states(sentence: Sequence[Meaning]) -> list[State]:
    """Returns the state that the sentence gives to each of its terms."""
    looks_back = [_looks_back(previous, term, following) for previous, term, following in _with_neighbours(sentence)]
    result = list(_forwards(sentence, looks_back))
    for index, state in (*_backwards(sentence, looks_back), *_alternatives(sentence)):
        result[index] = max(result[index], state, key=FORCE)
    return result


def with_queries_as_hedges(sentences: Iterable[Sequence[Term]]) -> Iterator[list[Term]]:
    """Alone, "r/o pneumonia" is the referrer's question. After a finding, it is the radiologist's hedge."""
    follows_finding = False
    for sentence in sentences:
        terms, is_asserted = [], True  # until a negation or a hedge, and again after a "but"
        for term in sentence:
            cues = term.meaning.cues
            terms.append(term._replace(meaning=HEDGE) if follows_finding and "rule_out" in cues else term)
            is_asserted = "turn" in cues or (is_asserted and cues.isdisjoint(BEFORE))
            follows_finding |= is_asserted and bool(term.meaning.findings)
        yield terms


def without_asides(terms: Sequence[Term]) -> list[Term]:
    """Drops an aside between a hedge and its finding, as in "cannot exclude, given the rotation, an effusion"."""
    kept: list[Term] = []
    has_finding = False
    resume_at = 0
    for index, term in enumerate(terms):
        if index < resume_at:
            continue
        kept.append(term)
        cues = term.meaning.cues
        has_finding = bool(term.meaning.findings) or (has_finding and "turn" not in cues)
        may_look_back = has_finding and not cues.isdisjoint(("hedge_after", "negation_after"))
        if "hedge_before" in cues and not may_look_back:
            resume_at = index + 1 + _aside_length([later.meaning for later in terms[index + 1 : index + LONGEST_ASIDE]])
    return kept


def _aside_length(following: Sequence[Meaning]) -> int:
    """Counts the terms of an aside, with both of its commas. It is 0 if `following` doesn't start with one."""
    commas = [index for index, term in enumerate(following) if "comma" in term.cues]
    if len(commas) < 2 or commas[0] > 0 or any(term.findings for term in following[: commas[1]]):
        return 0
    return commas[1] + 1


def _with_neighbours(sentence: Sequence[Meaning]) -> Iterator[tuple[Meaning, Meaning, Meaning]]:
    return zip([END, *sentence], sentence, [*sentence[1:], END], strict=False)


def _looks_back(previous: Meaning, term: Meaning, following: Meaning) -> State | None:
    """Returns the state that the term gives to the finding before it, or None if it is no cue for that finding."""
    one_sided = term.cues.isdisjoint(BEFORE)
    last = bool(following.cues & PHRASE_ENDS)
    if "negation_after" in term.cues and (one_sided or last or previous.findings or "verb" in previous.cues):
        return State.ABSENT
    if "hedge_after" in term.cues and (one_sided or last):
        return State.UNCERTAIN
    return State.UNSTATED if "caveat_after" in term.cues else None


def _is_claim(previous: Meaning, term: Meaning, following: Meaning) -> bool:
    """Whether the term says of a finding before it that it is there, or may be."""
    predicate = "verb" in previous.cues or bool(following.cues & PHRASE_ENDS)
    return predicate and bool(term.cues & {"persistence", "hedge_after"})


def _ahead(sentence: Sequence[Meaning], wanted: Sequence[bool], stops: Set[str]) -> list[bool]:
    """Tells for each term whether a wanted term follows it before any of the cues in `stops`."""
    result = []
    seen = False
    for term, is_wanted in zip(reversed(sentence), reversed(wanted), strict=True):
        result.append(seen)
        seen = is_wanted or (seen and not term.cues & stops)
    return result[::-1]


@dataclass
class _Scope:
    """The scope of a cue that stands before its findings. It is updated term by term."""

    state: State = State.PRESENT
    resolution: bool = False  # "removal of the tube and the left line": articles and sides don't end such a list
    named: bool = False  # a finding has been read
    last_item: bool = False  # "or" has been read after a finding
    closed: bool = False  # the list's last finding has been read
    complete: bool = False  # a finding and a verb have been read: "no effusion is seen"

    def read(self, term: Meaning) -> None:
        self.complete |= self.named and "verb" in term.cues
        self.closed = self.last_item and _is_noun(term)
        self.last_item = (self.named and "or" in term.cues) or (self.last_item and not _is_noun(term))
        self.named |= bool(term.findings or term.qualities)


class _Outlook(NamedTuple):
    """What follows a term."""

    serial_or: bool  # an "or" later in its list: "no edema, small effusion, or pneumothorax"
    any_or: bool
    verb: bool  # a verb in its own phrase: "no pneumothorax and atelectasis is present"
    claim: bool  # a claim in its own phrase: "no pneumothorax, effusion unchanged"


def _outlooks(sentence: Sequence[Meaning]) -> Iterator[_Outlook]:
    terms = list(_with_neighbours(sentence))
    list_ends, phrase_ends = {"turn", "verb", *BEFORE}, {*BREAKS, *BEFORE}
    is_serial_or = ["comma" in previous.cues and "or" in term.cues for previous, term, _ in terms]
    serial_or = _ahead(sentence, is_serial_or, list_ends)
    any_or = _ahead(sentence, ["or" in term.cues for term in sentence], list_ends)
    verb = _ahead(sentence, ["verb" in term.cues for term in sentence], phrase_ends)
    claim = _ahead(sentence, [_is_claim(previous, term, following) for previous, term, following in terms], phrase_ends)
    return map(_Outlook, serial_or, any_or, verb, claim)


def _begins_statement(previous: Meaning, term: Meaning, following: Meaning, scope: _Scope, ahead: _Outlook) -> bool:
    """Whether the term begins a statement of its own, instead of going on with the scope's list."""
    joined = bool(previous.cues & {"comma", "and"})
    abuts = _is_noun(previous) or "abnormal" in previous.qualities  # as in text without punctuation
    after_verb = scope.complete and "verb" in previous.cues
    if ahead.serial_or or not (joined or abuts or after_verb):
        return False
    if scope.resolution and not ahead.verb:
        return "opener" in term.cues and not term.sizes
    if term.cues & {"opener", "article", "negation_before"}:
        return True
    if ahead.any_or or "or" in term.cues:
        return False
    if term.sides or (term.anatomy and (following.qualities or following.cues & {"verb", "colon"})):
        return True
    if joined:
        return bool(term.sizes) or scope.complete or ahead.claim or ("and" in previous.cues and ahead.verb)
    if term.findings:
        return scope.closed or after_verb or ahead.claim
    return bool(term.sizes and following.sides)


def _is_noun(term: Meaning) -> bool:
    return bool(term.findings) and "adjective" not in term.cues


def _forwards(sentence: Sequence[Meaning], looks_back: Sequence[State | None]) -> Iterator[State]:
    """Each cue reaches along its list, up to a turn or to where a new statement begins."""
    scope = _Scope()
    terms = zip(_with_neighbours(sentence), _outlooks(sentence), looks_back, strict=True)
    for (previous, term, following), ahead, back in terms:
        is_turn = "turn" in term.cues or "normal" in term.qualities
        if is_turn or _begins_statement(previous, term, following, scope, ahead):
            scope = _Scope()
        yield scope.state
        scope.read(term)
        if term.cues & BEFORE.keys() and not back:
            cued = (BEFORE[cue] for cue in term.cues & BEFORE.keys())
            scope = _Scope(max(scope.state, *cued, key=FORCE), resolution="resolution" in term.cues)


def _backwards(sentence: Sequence[Meaning], looks_back: Sequence[State | None]) -> Iterator[tuple[int, State]]:
    """A cue that follows a finding applies to that finding, and to the list that the finding ends."""
    listed: list[int] = []  # the latest findings with only joiners between them
    link: Set[str] = set()  # the cues between the last two of these findings
    since: set[str] = set()  # the cues since the last of them
    for index, (previous, term, _) in enumerate(_with_neighbours(sentence)):
        if _can_be_listed(term):
            if not since & JOINERS or since & {"turn", "verb", "opener", *BEFORE}:
                listed = []
            listed.append(index)
            link, since = since, set()
        elif state := looks_back[index]:
            is_list = "or" in link or ("and" in link and "singular" not in since)
            yield from ((found, state) for found in (listed if is_list else listed[-1:]))
            listed = []
        else:
            if _changes_subject(previous, term, since):
                listed = []
            since |= term.cues


def _can_be_listed(term: Meaning) -> bool:
    return bool(term.findings) or "enlarged" in term.qualities


def _alternatives(sentence: Sequence[Meaning]) -> Iterator[tuple[int, State]]:
    """Both findings of "atelectasis or pneumonia" are uncertain. "CHF/edema" only gives two names to one finding."""
    chains: list[list[int]] = []
    is_open = False  # the last chain's "or" still waits for its finding
    for index, (_, term, following) in enumerate(_with_neighbours(sentence)):
        if _can_be_listed(term):
            if not is_open:
                chains.append([])
            chains[-1].append(index)
            is_open = "or" in following.cues
        elif is_open and term.cues & {"turn", "verb", "opener", *BEFORE} and "or" not in term.cues:
            is_open = False
    for chain in chains:
        ends_in_something_else = any("or" in term.cues for term in sentence[chain[-1] + 1 : chain[-1] + 2])
        if ends_in_something_else or len({sentence[index].findings for index in chain}) > 1:
            yield from ((index, State.UNCERTAIN) for index in chain)


def _changes_subject(previous: Meaning, term: Meaning, since: Set[str]) -> bool:
    """Whether a clause about something else begins: "the nodule is new and CT should be considered"."""
    if "turn" in previous.cues or (previous.cues & JOINERS and "verb" in since):
        return not term.cues & {"verb", "pronoun", *BREAKS}
    return "comma" in previous.cues and "article" in term.cues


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
