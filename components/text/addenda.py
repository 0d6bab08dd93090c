"""Finding a report's addenda, and removing the statements that they withdraw from the report."""

import re
from collections.abc import Sequence

from glve_cedt.components.text.boilerplate import SENTENCES
from glve_cedt.components.text.headings import BODY, headings
from glve_cedt.components.text.labeller.anatomy import WHOLE, ruled_out
from glve_cedt.components.text.labeller.facts import Fact, facts
from glve_cedt.components.text.labeller.labels import asserted
from glve_cedt.components.text.labeller.lexicon import load_lexicon
from glve_cedt.components.text.labeller.scope import State
from glve_cedt.components.text.wording import capitalised

NAME = r"(?:(?:final|report) )?(?:addendum|addenda|amendment|correction|(?:addended|amended|corrected) report)"
DETAIL = r"(?: +(?:begins|report|#? ?\d+\b|\([^)\n]{0,60}\)|(?:by|on|dated?) [^\n]{0,80}?(?=:\s|\n)))*"
DECORATION = r"[-*_#=\[\] ]*"
START = re.compile(
    rf"(?:(?:^|(?<=[.!?:] )){DECORATION}|\b(?=addendum))"
    rf"(?:{NAME}{DETAIL}(?:[*_\] ]*:|{DECORATION}$| +[-–—]+ )|(?-i:ADDENDUM) (?!ends?\b))",
    re.IGNORECASE | re.MULTILINE,
)
END = re.compile(
    rf"{DECORATION}(?:\b(?:addendum ends?|end of addendum|end addendum)\b"
    rf"|\b(?:original|final) report\b(?={DECORATION}(?::|$)))"
    rf"{DECORATION}:?",
    re.IGNORECASE | re.MULTILINE,
)
WITHDRAWS_ALL = re.compile(
    r"\b(?:(?:wrong|another|different|incorrect) (?:patient|study|film|exam\w*)"
    r"|(?:disregard|ignore) (?:the )?(?:above|previous|prior|original|earlier|preceding) (?:report|text|dictation))\b",
    re.IGNORECASE,
)
LEAD_IN = re.compile(r"[^.:\n]{0,80}\bshould (?:now |have )?(?:read|state|say|be)(?: as follows)?:", re.IGNORECASE)
CLAUSE_BREAK = re.compile(r"[,;]? (?:and|with|but) |[,;] ", re.IGNORECASE)
SIDES = frozenset({"left", "right"})


def cut_addenda(text: str) -> tuple[str, list[str]]:
    """Returns the report without its addenda, and the text of each addendum."""
    original, *passages = START.split(text)
    addenda = []
    for passage in passages:
        if end := END.search(passage):
            addendum, rest = passage[: end.start()], passage[end.end() :]
        else:
            resumes_at = _where_the_original_resumes(passage, original)
            addendum, rest = passage[:resumes_at], passage[resumes_at:]
        addenda.append(LEAD_IN.sub(" ", addendum))
        original += f"\n\n{rest}"
    return original, addenda


def _where_the_original_resumes(passage: str, before: str) -> int:
    """Returns the offset at which an addendum without an end mark stops.

    A section belongs to the addendum if the report has another of its kind. The first other one resumes the report.
    """
    found, found_before = headings(passage), headings(before)
    earlier = {heading.kind for heading in found_before} & set(BODY)
    if not found_before and facts(before, load_lexicon()):
        return len(passage)  # the text before it is a whole report without headings
    for index, heading in enumerate(found):
        if earlier:
            resumes = heading.kind in BODY and heading.kind not in earlier
        else:
            resumes = all(later.kind != heading.kind for later in found[index + 1 :])
        if resumes:
            return heading.start
    return len(passage)


def without_withdrawn(section: str, addendum: str) -> str:
    """Removes each sentence that the addendum contradicts, but keeps its clauses that state other findings."""
    corrections = facts(addendum, load_lexicon())
    kept = []
    for sentence in map(str.strip, SENTENCES.split(section)):
        if not _is_contradicted(sentence, corrections):
            kept.append(sentence)
            continue
        for clause in CLAUSE_BREAK.split(sentence.rstrip(".")):
            stated = asserted(clause)
            if stated and stated <= asserted(sentence) and not _is_contradicted(clause, corrections):
                kept.append(f"{capitalised(clause)}.")
    return " ".join(kept)


def _is_contradicted(text: str, corrections: Sequence[Fact]) -> bool:
    return any(_contradicts(new, old) for old in facts(text, load_lexicon()) for new in corrections)


def _contradicts(new: Fact, old: Fact) -> bool:
    new_sides, old_sides = new.details & SIDES, old.details & SIDES
    if new_sides and old_sides and new_sides.isdisjoint(old_sides):
        return False  # "no right effusion" leaves the left one
    if old.state == State.ABSENT:
        return new.state != State.ABSENT and (old.subject == WHOLE or new.subject in ruled_out([old.subject]))
    return new.subject == old.subject and new.state != old.state
