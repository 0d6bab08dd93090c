"""Finding the headings in a whole radiology report."""

import difflib
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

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
