"""A whole radiology report, split into the sections that the pipeline uses.

The text loses its markup (HL7's escapes, RTF, HTML) and is cut at its headings. An addendum then corrects the sections:
the statements that it withdraws are removed.
"""

import difflib
import html
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from glve_cedt.components.text.boilerplate import SENTENCES, without_boilerplate
from glve_cedt.components.text.labeller.anatomy import WHOLE, ruled_out
from glve_cedt.components.text.labeller.labels import Fact, asserted, facts, states
from glve_cedt.components.text.labeller.scope import State
from glve_cedt.components.text.wording import capitalised
from glve_cedt.infra.errors import InputError

# Only these go to the library, which would take any other backslash for the start of an escape, and drop text.
ESCAPE = re.compile(r"\\(?:[HNFRSTE]|X(?:[0-9A-Fa-f]{2})+|\.(?:br|sp|fi|nf|in|ti|sk|ce)(?: ?[+-]?\d{1,2})?)\\")
HIGHLIGHTS = {"H": "", "N": " "}


def without_escapes(text: str) -> str:
    if "\\" not in text:
        return text
    text = ESCAPE.sub(lambda escape: _message().unescape(escape[0], HIGHLIGHTS), text)
    if "{\\rtf" in text:
        from striprtf.striprtf import rtf_to_text

        text = rtf_to_text(text, errors="replace")
    return re.sub(r"\r\n?", "\n", text)


@cache
def _message() -> Any:
    import hl7

    return hl7.parse("MSH|^~\\&|")


BODY = ("findings", "impression")
# The headings of each kind of section. In a report without a findings heading, a `view` heading opens the findings.
NAMES = {
    "findings": (
        "findings|finding|observation|observations|description|results|technique and findings|findings and technique|"
        "observations and findings|findings and observations"
    ),
    "impression": (
        "impression|impressions|conclusion|conclusions|opinion|summary|assessment|imp|diagnosis|"
        "findings and impression|findings impression|impression and recommendation|impression and recommendations|"
        "impression recommendation|impression and plan|findings and conclusion|findings conclusion"
    ),
    "indication": (
        "indication|indications|history|hx|reason|reason for exam|reason for examination|reason for study|"
        "reason for request|reason for referral|clinical|clinical information|clinical info|clinical details|"
        "clinical data|clinical statement|clinical question|clinical notes|clinical diagnosis|admitting diagnosis|"
        "symptoms|signs and symptoms|chief complaint|history and indication|history indication"
    ),
    "view": (
        "report|narrative|interpretation|body|body of report|comment|comments|chest|pa and lateral|ap and lateral|"
        "frontal and lateral|two views|one view|portable|portable ap"
    ),
    "other": (
        "exam|examination|study|procedure|type of examination|exam type|exam description|study description|technique|"
        "views|protocol|procedure comments|comparison|comparisons|comparison study|comparison studies|comparison exam|"
        "comparison film|comparison films|comparison date|prior study|prior studies|prior exam|priors|reference exam|"
        "advice|advise|advised|suggestion|suggestions|plan|"
        "recommendation|recommendations|notification|communication|critical result|critical results|"
        "critical finding|critical findings|critical value|wet read|attestation|signature|disclaimer|cc|"
        "patient|patient name|name|patient id|mrn|dob|date of birth|age|sex|gender|accession|accession number|"
        "date|exam date|date of exam|study date|date of service|status|radiologist|attending|resident|"
        "technologist|transcriptionist|physician|provider|referrer|referred by|ordered by|requested by|workstation"
    ),
}
KINDS = {name: kind for kind, names in NAMES.items() for name in names.split("|")}
QUALIFIERS = {
    *("final", "clinical", "patient", "radiology", "radiologic", "radiological", "radiographic", "imaging", "overall"),
    *("chest", "xray", "exam", "attending", "referring", "ordering", "requesting", "reporting", "reading", "staff"),
}
VIEW_WORDS = {
    *("chest", "portable", "pa", "ap", "frontal", "lateral", "upright", "supine", "erect", "single", "one", "two"),
    *("view", "views", "radiograph", "radiographs", "x", "ray", "of", "the", "and"),
}
# Only these headings are also recognised when they are misspelt, or have no colon before their text.
USUAL = ("findings", "impression", "indication", "comparison", "examination", "technique", "history", "conclusion")
MAX_WORDS = 7
LIKENESS = 0.84  # lets one letter differ in a heading of eight
LOOK_BACK = 12  # the characters before a heading that are searched for a break or a decoration

WORD = re.compile(r"[^\W\d_]+")
WORDS_BEFORE_MARK = re.compile(r"(?<![^\W\d_])(?:[^\W\d_]++(?:[\s/&,()-]{1,4}|(?=[*_\]=]*$)))+[*_\]=]*$")
MARK = re.compile(r"[:：]+[*_]*-?|(?<=\w)(?: [-–—]+|--+|[–—])(?=\s)")
ALONE = re.compile(r"^[^\w\n]*(?:\d{1,2}[.)] *)?_*([A-Za-z][A-Za-z /&()]{1,40})[^\w\n]*_*$", re.MULTILINE)
BARE = re.compile(rf"(?<![A-Za-z])({'|'.join(USUAL).upper()})S?[*\].;]* +(?=\w)")
OPENING = re.compile(rf"^ *(?:\[({'|'.join(USUAL)}|exam)\]|(?-i:(?=[A-Z]))({'|'.join(USUAL)}|exam)[.;]) +", re.I | re.M)
DECORATION = re.compile(r"(?:(?:^|(?<=\s))(?:[*_#=\[<>•-]+ *|(?<![^\n])\d{1,2}[.)] *))+\Z")
BREAK = re.compile(r"(?:^|[.!?:;|]|\n\s*\n)\s*$")


class Heading(NamedTuple):
    start: int
    end: int
    kind: str
    words: str


def headings(text: str) -> list[Heading]:
    found: list[Heading] = []
    for heading in sorted({*_marked(text), *_unmarked(text)}, key=lambda heading: (heading.start, -heading.end)):
        previous_end = found[-1].end if found else 0
        if not found or (heading.start >= previous_end and _is_heading(heading, found, text)):
            decoration = DECORATION.search(text, max(heading.start - LOOK_BACK, previous_end), heading.start)
            found.append(heading._replace(start=decoration.start()) if decoration else heading)
    return found if any(heading.kind != "view" for heading in found) else []


def _is_heading(candidate: Heading, earlier: list[Heading], text: str) -> bool:
    """Inside the findings or the impression, the same words may be a subheading or part of a sentence."""
    last = earlier[-1]
    if candidate.kind == "view":
        return last.kind not in BODY
    if last.kind not in BODY or _follows_break(text, candidate.start):
        return True
    is_repeated = candidate.kind in BODY and any(heading.kind == candidate.kind for heading in earlier)
    return not is_repeated and (candidate.words[0].isupper() or last.words.islower())


def _follows_break(text: str, start: int) -> bool:
    return bool(BREAK.search(text, max(0, start - LOOK_BACK), start))


def _marked(text: str) -> Iterator[Heading]:
    """Yields the headings before a colon or a dash. The longest run of words that is a heading wins."""
    for mark in MARK.finditer(text):
        run = WORDS_BEFORE_MARK.search(text, max(0, mark.start() - 60), mark.start())
        if not run:
            continue
        for word in list(WORD.finditer(text, run.start(), run.end()))[-MAX_WORDS:]:
            words = text[word.start() : mark.start()]
            kind = _kind(words)
            if kind and _stands_apart(text, word.start(), words, has_colon=mark[0][0] in ":："):
                yield Heading(word.start(), mark.end(), kind, words)
                break


def _stands_apart(text: str, start: int, words: str, has_colon: bool) -> bool:
    """In mid-sentence, only a usual heading or a capitalised one counts, and only before a colon."""
    parts = WORD.findall(words)
    if len(parts) > 1 and parts[-1].isupper() != parts[0].isupper():
        return False  # the end of the section before, as in "2-view chest FINDINGS:"
    before = text[max(0, start - LOOK_BACK) : start].rstrip(" \t*_#=[<>•-")
    if not before or before[-1] in "\n.!?:;|)":
        return has_colon or words[0].isupper() or parts[-1].lower() in USUAL
    if _usual(parts[-1].lower()):
        return has_colon or words.isupper()
    return has_colon and words[0].isupper() and _kind(words) != "view"


def _unmarked(text: str) -> Iterator[Heading]:
    """Yields the headings that fill or open a line, and those in capitals before text in lower case."""
    for line in ALONE.finditer(text):
        words = line[1].strip()
        kind, is_usual = _kind(words), _usual(words.lower())
        if line[0].rstrip().endswith("."):  # it may be the last word of a sentence
            counts = is_usual and _follows_break(text, line.start())
        elif _follows_break(text, line.start()):
            counts = True
        else:
            previous_length = line.start() - text.rfind("\n", 0, max(0, line.start() - 1))
            is_wrapped = previous_length > 60 and (words.islower() or text.isupper())
            counts = (is_usual or words[0].isupper()) and not is_wrapped
        if kind and counts:
            yield Heading(line.start(1), line.end(), kind, words)
    for line in OPENING.finditer(text):
        if line[1] or not text.isupper():
            yield Heading(line.start(), line.end(), _kind(line[0]), line[1] or line[2])
    if text.isupper():
        return
    for bare in BARE.finditer(text):
        opens_a_line = bare.start() == 0 or text[bare.start() - 1] == "\n"
        if not text[bare.end() : bare.end() + 2].isupper() or (opens_a_line and bare[1].lower() in BODY):
            yield Heading(bare.start(), bare.end(), KINDS[bare[1].lower()], bare[1])


@lru_cache(maxsize=16_384)
def _kind(words: str) -> str:
    parts = WORD.findall(words.lower().replace("&", " and ").replace("(s)", "s"))
    for start in range(len(parts)):
        name = " ".join(parts[start:])
        if kind := KINDS.get(name) or KINDS.get(_usual(name)):
            return "other" if kind == "view" and parts[0] == "final" else kind
        if parts[start] not in QUALIFIERS:
            break
    return "view" if len(parts) > 1 and VIEW_WORDS.issuperset(parts) and parts[0] not in ("of", "the", "and") else ""


@lru_cache(maxsize=16_384)
def _usual(word: str) -> str:
    """Returns the heading in USUAL that the word spells or misspells, or "" if there is none."""
    if " " in word or word in ("compression", "depression", "expression", "binding", "bindings", "occlusion"):
        return ""
    return next(iter(difflib.get_close_matches(word, USUAL, n=1, cutoff=LIKENESS)), "")


ADDENDUM_NAME = r"(?:(?:final|report) )?(?:addendum|addenda|amendment|correction|(?:addended|amended|corrected) report)"
ADDENDUM_DETAIL = r"(?: +(?:begins|report|#? ?\d+\b|\([^)\n]{0,60}\)|(?:by|on|dated?) [^\n]{0,80}?(?=:\s|\n)))*"
ORNAMENT = r"[-*_#=\[\] ]*"
ADDENDUM_START = re.compile(
    rf"(?:(?:^|(?<=[.!?:] )){ORNAMENT}|\b(?=addendum))"
    rf"(?:{ADDENDUM_NAME}{ADDENDUM_DETAIL}(?:[*_\] ]*:|{ORNAMENT}$| +[-–—]+ )|(?-i:ADDENDUM) (?!ends?\b))",
    re.IGNORECASE | re.MULTILINE,
)
ADDENDUM_END = re.compile(
    rf"{ORNAMENT}(?:\b(?:addendum ends?|end of addendum|end addendum)\b"
    rf"|\b(?:original|final) report\b(?={ORNAMENT}(?::|$)))"
    rf"{ORNAMENT}:?",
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
    original, *passages = ADDENDUM_START.split(text)
    addenda = []
    for passage in passages:
        if end := ADDENDUM_END.search(passage):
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
    if not found_before and facts(before):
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
    corrections = facts(addendum)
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
    return any(_contradicts(new, old) for old in facts(text) for new in corrections)


def _contradicts(new: Fact, old: Fact) -> bool:
    new_sides, old_sides = new.details & SIDES, old.details & SIDES
    if new_sides and old_sides and new_sides.isdisjoint(old_sides):
        return False  # "no right effusion" leaves the left one
    if old.state == State.ABSENT:
        return new.state != State.ABSENT and (old.subject == WHOLE or new.subject in ruled_out([old.subject]))
    return new.subject == old.subject and new.state != old.state


SECTIONS = (*BODY, "both")  # what can be trained on or scored
PARAGRAPH = re.compile(r"\n\s*\n")
SENTENCE_END = re.compile(r"[^\W\d]{2}\.(?:\s|$)")
# A section that is empty, or only points to another.
PLACEHOLDER = re.compile(
    r"\W*(?:(?:none|nil|null|n\W?a|not (?:applicable|available|provided|given)|please|kindly|see|refer|to|the|same|as"
    r"|per|in|under|for|of|this|is|are|described|detailed|discussed|noted|stated|included|given|above|below|section"
    r"|report|body|details?|full|findings?|impressions?|conclusions?|summary|and|\d)\b\W*)*",
    re.IGNORECASE,
)

BLOCKS = "p|div|br|hr|h[1-6]|ol|ul|dl|dt|dd|table|tbody|thead|tr|pre|section|blockquote|html|body"
INLINE = "b|i|u|a|em|strong|span|font|sup|sub|small|big|center|label|img|meta|link|o:p"
TAG = r"</?(?:{})(?:\s[^<>]*)?/?>"  # tags are matched by name, since "<5 mm" and "<unk>" are text
HIDDEN = re.compile(r"<!--.*?-->|<[!?][^<>]*>|<(head|style|script)\b.*?</\1>", re.IGNORECASE | re.DOTALL)
LINE_BREAK = re.compile(
    rf"\r\n?|_x000D_\n?|(?-i:(?:\\r)?\\n)|[|\u2028\u2029\x85]|</li>|{TAG.format(BLOCKS)}", re.IGNORECASE
)
ANSWER_CELL = re.compile(r"(?<=\w) *\| *(?=(?:yes|no) *(?:\||\r?$))", re.IGNORECASE | re.MULTILINE)
LIST_ITEM = re.compile(TAG.format("li"), re.IGNORECASE)
CELL_OR_CONTROL = re.compile(rf"[\x00-\x09\x0b-\x1f]|{TAG.format('td|th')}", re.IGNORECASE)
INLINE_TAG = re.compile(TAG.format(INLINE), re.IGNORECASE)
ENTITY = re.compile(r"&#?\w{1,8};")


class Sections(NamedTuple):
    findings: str = ""
    impression: str = ""
    indication: str = ""
    headed: bool = False  # without headings, the whole text is the findings


def split_sections(report: str, impression: str = "", indication: str = "") -> Sections:
    """`impression` and `indication` come from a table's columns. They override the report's sections of those names."""
    report, addenda = cut_addenda(_plain_text(report))
    impression, impression_addenda = cut_addenda(_plain_text(impression))
    addenda += impression_addenda
    in_report, in_column = _split(report, "findings"), _split(impression, "impression")
    sections = Sections(
        findings=in_report.findings or in_column.findings,
        impression=in_column.impression or in_report.impression,
        indication=without_boilerplate(_plain_text(indication)) or in_report.indication,
        headed=in_report.headed or in_column.headed or bool(addenda),
    )
    for addendum in dict.fromkeys(addenda):
        sections = _amended(sections, addendum)
    return sections


def has_headings(report: str) -> bool:
    original, addenda = cut_addenda(_plain_text(report))
    return bool(addenda or headings(original))


def section_named(word: str) -> str:
    if word.lower() not in SECTIONS:
        raise InputError(f"There is no section {word!r}. Choose from {', '.join(SECTIONS)}.")
    return word.lower()


def section_text(findings: str, impression: str, section: str) -> str:
    if section != "both":
        return findings if section == "findings" else impression
    return _joined(findings, impression)


def _plain_text(report: str) -> str:
    """Converts the HTML and the escaped line breaks that radiology systems export."""
    text = ANSWER_CELL.sub(": ", HIDDEN.sub(" ", without_escapes(report)))
    text = LIST_ITEM.sub("\n- ", LINE_BREAK.sub("\n", text))
    text = CELL_OR_CONTROL.sub(" ", INLINE_TAG.sub(_in_place_of_tag, text))
    return unicodedata.normalize("NFC", ENTITY.sub(lambda entity: html.unescape(entity[0]), text))


def _in_place_of_tag(tag: re.Match[str]) -> str:
    """Returns a space if removing the tag would join two words, and otherwise nothing."""
    neighbours = tag.string[max(tag.start() - 1, 0) : tag.start()] + tag.string[tag.end() : tag.end() + 1]
    return " " if len(neighbours) == 2 and neighbours.isalpha() else ""


def _amended(original: Sections, addendum: str) -> Sections:
    """An addendum that is a whole new report replaces the old one. Any other corrects it, and is added to it."""
    added = _split(addendum, "findings")
    findings, impression = _about_the_image(added.findings), _about_the_image(added.impression)
    if not (findings or impression):
        return original
    has_both = set(BODY) <= {heading.kind for heading in headings(addendum)}
    if has_both or WITHDRAWS_ALL.search(addendum):
        return original._replace(findings=findings, impression=impression)
    corrections = _joined(findings, impression)
    kept_findings = without_withdrawn(original.findings, corrections)
    kept_impression = without_withdrawn(original.impression, corrections)
    if original.impression and not original.findings:
        findings, impression = "", corrections
    elif original.impression and not kept_impression and not impression:
        impression = findings
    return original._replace(findings=_joined(kept_findings, findings), impression=_joined(kept_impression, impression))


def _about_the_image(text: str) -> str:
    """Drops the sentences that only say why there is an addendum."""
    return " ".join(capitalised(sentence.strip()) for sentence in SENTENCES.split(text) if states(sentence))


def _joined(first: str, second: str) -> str:
    stop = "." if first and second and not first.endswith((".", "!", "?")) else ""
    return f"{first}{stop} {second}".strip()


def _content(section: str) -> str:
    text = without_boilerplate(section)
    return "" if PLACEHOLDER.fullmatch(text) else text


def _split(text: str, default: str) -> Sections:
    """`default` names the section that gets the text which has no heading."""
    found = headings(text)
    if not found:
        return Sections(**{default: _content(text)})  # type: ignore[arg-type]
    ends = [*(heading.start for heading in found[1:]), len(text)]
    parts = [(heading.kind, text[heading.end : end]) for heading, end in zip(found, ends, strict=True)]
    named = {}
    for name in (*BODY, "indication"):
        contents = dict.fromkeys(_content(body) for kind, body in parts if kind == name)
        named[name] = " ".join(content for content in contents if any(map(str.isalnum, content)))
    if not any(heading.kind == default for heading in found):
        named[default] = _unheaded(text[: found[0].start], parts)
        if named["indication"].endswith(named[default]):
            named["indication"] = named["indication"].removesuffix(named[default]).strip()
    return Sections(**named, headed=True)


def _unheaded(opening: str, parts: Sequence[tuple[str, str]]) -> str:
    """Looks for the findings under a view's name, after another section's first paragraph, or before all headings."""
    candidates = [opening]
    for kind, body in parts:
        if kind in BODY:
            break
        candidates.append(body if kind == "view" else "\n\n".join(PARAGRAPH.split(body.strip())[1:]))
    return next((text for text in map(_content, reversed(candidates)) if SENTENCE_END.search(text)), "")
