"""What is said of which part: "normal heart size", "the heart and mediastinum are not enlarged".

A part or a finding may only be compared with an earlier study: "no new effusion" doesn't rule out an old one.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, takewhile

from glve_cedt.components.text.labeller.lexicon import UNLISTED, Meaning
from glve_cedt.components.text.labeller.scope import BREAKS, JOINERS, PHRASE_ENDS, State

NEAR = 5  # terms from a quality to the part after it: "enlargement of the left atrium"
FAR = 12  # terms from a part to the quality after it
LONGEST_LIST = 8
WHOLE = "chest"  # what "no acute disease" speaks of
OUTSIDE_THE_LUNGS = frozenset({"bones", "soft_tissues", "thyroid", "abdomen"})
ENLARGEMENTS = {"heart": "cardiomegaly", "mediastinum": "enlarged_cardiomediastinum"}
ACUTE = {"atelectasis", "consolidation", "edema", "lung_opacity", "pneumonia"}
# Calling a key normal or absent also denies these findings. The labeller itself treats them as unrelated subjects.
RULED_OUT_BY = {
    "lungs": {*ACUTE, "interstitial_markings", "lung_lesion"},
    "chest": {"consolidation", "edema", "lung_opacity", "pleural_effusion", "pneumonia", "pneumothorax"},
    "pleura": {"blunted_angle", "pleural_effusion", "pleural_other", "pneumothorax"},
    "enlarged_cardiomediastinum": {"cardiomegaly", "mediastinum"},
    "cardiomegaly": {"heart"},
    "lung_opacity": {"consolidation", "pneumonia"},
    "vessels": {"edema"},
    "aorta": {"aneurysm", "atherosclerosis", "tortuous_aorta"},
    "diaphragm": {"flat_diaphragm", "raised_diaphragm"},
    "abdomen": {"free_air"},
    "soft_tissues": {"subcutaneous_air"},
    "bones": {"bone_lesion", "dislocation", "fracture"},
}

CHANGE = "change_in_"  # before a subject. Such a label is always absent.


def ruled_out(normal: Iterable[str]) -> set[str]:
    """Returns the `normal` subjects, and the findings that are denied by calling them normal or absent."""
    return {finding for subject in normal for finding in (subject, *RULED_OUT_BY.get(subject, ()))}


def descriptions(sentence: Sequence[Meaning]) -> dict[int, int]:
    """Maps the position of each part of the anatomy to the position of the quality that describes it."""
    said: dict[int, int] = {}
    subjects: list[int] = []  # the latest list of parts, which waits for its quality
    for index, term in enumerate(sentence):
        if term.anatomy and index not in said and not is_place(sentence, index):
            continues_list = subjects and _in_one_list(sentence, subjects[-1], index)
            subjects = [*subjects[-LONGEST_LIST:], index] if continues_list else [index]
        elif term.findings:
            subjects = []
        elif term.qualities and not _is_called_normal(sentence, index):
            if subjects and _is_predicate(sentence, subjects[-1], index):
                said |= dict.fromkeys(_sharing(sentence, subjects, term), index)
            else:
                said |= dict.fromkeys(_parts_after(sentence, index), index)
            subjects = []
    return said


def parts_outside_the_lungs(sentence: Sequence[Meaning], finding: int) -> frozenset[str]:
    """Returns the parts outside the lungs in which a finding lies: "a breast mass", "a density in the shoulder".

    "A nodule over the fifth rib" lies in the lung, and only projects there. Over the neck, no lung lies behind it.
    """
    before, after = sentence[max(finding - NEAR, 0) : finding], sentence[finding + 1 : finding + FAR]
    if any(map(_is_in_the_lungs, before)):
        return frozenset()
    phrase = takewhile(lambda term: not (term.cues & {"turn", "and"} or _is_in_the_lungs(term)), after)
    beyond = [term for term in (*before[-1:], *phrase) if "outside_chest" in term.cues]
    if beyond and not any(map(_is_in_the_lungs, after)):
        return beyond[0].anatomy or frozenset({"soft_tissues"})
    places = [index for index, term in enumerate(after) if term.cues & {"place", *BREAKS}]
    if places and "inside" in after[places[0]].cues:
        site_end = places[1] if len(places) > 1 else len(after)
        site = after[places[0] + 1 : site_end]
        if any(map(_is_in_the_lungs, site)):
            return frozenset()
        if outside := OUTSIDE_THE_LUNGS.intersection(part for term in site for part in term.anatomy):
            return outside
    # "A soft tissue density" says what it is made of, and not where it is.
    is_named_by_site = bool(before) and "tissue" not in before[-1].cues
    return before[-1].anatomy & OUTSIDE_THE_LUNGS if is_named_by_site else frozenset()


def _is_in_the_lungs(term: Meaning) -> bool:
    return "lung_zone" in term.cues or not term.anatomy.isdisjoint(("lungs", "hila"))


def _has(terms: Sequence[Meaning], *cues: str) -> bool:
    return any(not term.cues.isdisjoint(cues) for term in terms)


def is_place(sentence: Sequence[Meaning], part: int) -> bool:
    """Whether the part only says where something is: "behind the heart"."""
    for term in reversed(sentence[max(part - 3, 0) : part]):
        if not (term.sides or "article" in term.cues):
            return "place" in term.cues
    return False


def _is_called_normal(sentence: Sequence[Meaning], quality: int) -> bool:
    """Whether the quality only names what was looked at: "vascular engorgement is within normal limits"."""
    after = sentence[quality + 1 : quality + 3]
    return len(after) == 2 and "verb" in after[0].cues and "normal" in after[1].qualities


def _in_one_list(sentence: Sequence[Meaning], part: int, following: int) -> bool:
    """Whether two parts stand in one list, with nothing said of the first. A heading's list ends at its colon."""
    if following - part > NEAR:
        return False
    between = sentence[part + 1 : following]
    is_described = any(term.findings or term.qualities for term in between)
    return not is_described and not _has(between, "verb", "turn", "place", "persistence", "negation_before", "colon")


def _sharing(sentence: Sequence[Meaning], subjects: list[int], quality: Meaning) -> list[int]:
    """Returns the subjects that a quality covers. In "stable mediastinum, heart enlarged" it is only the last."""
    if "normal" in quality.qualities or _has(sentence[subjects[0] : subjects[-1]], "and", "or"):
        return subjects
    return subjects[-1:]


def _is_predicate(sentence: Sequence[Meaning], part: int, quality: int) -> bool:
    if quality - part > FAR:
        return False
    between = sentence[part + 1 : quality]
    after = _phrase_after(sentence, quality)
    describes_next = any(term.findings or term.anatomy for term in after)
    is_heading = WHOLE in sentence[part].anatomy or _has(between, "showing", "colon")
    if is_heading and _parts_after(sentence, quality) and not _has(after, "colon"):
        return False  # "the chest shows an enlarged heart"
    if _has(between, *BREAKS):  # "the heart is stable but enlarged", and not "stable heart, enlarged thyroid"
        return not describes_next and (not after or after[0] != UNLISTED)
    if "prominent" in sentence[quality].qualities:  # not "the heart is obscured by a large effusion"
        return between.count(UNLISTED) <= 1 and (not describes_next or _has(between[-2:], "verb"))
    return True


def _phrase_after(sentence: Sequence[Meaning], index: int) -> Sequence[Meaning]:
    after = sentence[index + 1 : index + 1 + NEAR]
    ends = (place for place, term in enumerate(after) if term.cues & PHRASE_ENDS)
    return after[: next(ends, NEAR)]


def _parts_after(sentence: Sequence[Meaning], quality: int) -> list[int]:
    """Returns the parts that follow their quality, as in "normal heart size and mediastinal contours"."""
    parts: list[int] = []
    stops = ["turn", "place", "negation_before", "sentence_end"]
    if "normal" not in sentence[quality].qualities:
        stops.append("comma")
    for index in range(quality + 1, min(quality + FAR, len(sentence))):
        term = sentence[index]
        if term.findings or term.qualities or _has([term], "verb", "persistence"):
            # The last part belongs to this term instead, as in "large hilar mass" or "clear lungs, heart is enlarged".
            if parts and parts[-1] == index - 1 and (term.findings or len(parts) > 1):
                parts.pop()
            break
        if _has([term], *stops) or (parts and "opener" in term.cues) or (not parts and term.cues & JOINERS):
            break
        if term.anatomy and (parts or index - quality <= NEAR):
            parts.append(index)
    return parts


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
