"""Dropping what a report says of people and paperwork: signatures, stamps, phone lines, and notes of who was called.

This is not de-identification. A name inside a sentence about the image stays.
"""

import re
from functools import lru_cache

from glve_cedt.components.text.labeller.labels import facts, states
from glve_cedt.components.text.labeller.lexicon import load_lexicon, singular

SIGNED = (
    "signed|co-?signed|dictated|transcribed|typed|authenticated|verified|validated|finali[sz]ed|authori[sz]ed|approved|"
    "reviewed|interpreted|reported|read|released|attested|edited|prepared|created|generated|entered|confirmed"
)
SIGNATURE = re.compile(
    r"(?<!\w)(?=[a-z/])(?:"  # trying only where a word starts is several times as fast
    r"(?:\b(?:(?:(?:this|the) )?(?:final |preliminary )?report|(?:this|the) (?:document|study|exam\w*|images?)) "
    r"(?:(?:was|were|is|has been|have been) )?)?"
    rf"(?:\b(?:{SIGNED}),? (?:and |& )?)*"
    rf"(?:\b(?:electronically|digitally|e)[ -]?(?:{SIGNED})\b|\b(?:{SIGNED}) (?:electronically|digitally)\b"
    rf"|\b(?:signed|dictated|transcribed|authenticated)\b|\b(?:{SIGNED}) ?(?:by ?:|on ?:|at ?:|:)"
    rf"|\b(?:{SIGNED}) (?:off )?by (?!ct\b|the (?:lateral|ct)\b|(?:lateral|prior|cross)\b)"
    r"|\b(?:electronic|digital|e)[ -]?signature|(?<!\w)/e?s/|(?<!this )(?<!of )\bdictation\b"
    r"|\b(?:voice|speech)[ -]recognition"
    r"|\bend of (?:report|impression|document)|\bthank you for\b|\bi,? (?:have |personally |attest|agree|certify)"
    r"|\bi, |(?<![\w/])(?:d|t|dd|dt|td) ?: ?\d|\b(?:job|workstation)(?: id| no| number)? ?[#:]|\bpage \d+ of \d))",
    re.IGNORECASE,
)
PERSON = re.compile(
    r"(?i:\b(?:drs?|prof|doctor)\b\.? ?\w)|[\w.],? +(?:MD|M\.D|D\.O|MBBS|MBChB|FRCR|FRANZCR|FRCPC|PhD|RN|NP|PA-C)\b"
    r"|, *(?:DO|md|m\.d)\b"
)
TOLD = re.compile(
    r"\b(?:communicat(?:ed|ion)|discussed|notified|notification|(?<!so-)(?<!so )called|paged|(?:tele)?phoned|relayed"
    r"|conveyed|informed|alerted|contacted|e-?mailed|faxed|acknowledged|read[ -]?back"
    r"|(?:reported|given|sent) to|spoke\w*|told|voice ?mail|message|(?:made |is |was )aware|(?:was|were) advised"
    r"|(?:by|via|over the) (?:tele)?phone)\b",
    re.IGNORECASE,
)
LISTENER = re.compile(
    r"___|\d:\d\d|\b(?:xxxx|\w*phone\w*|nurse|physician|clinician|provider|resident|team|staff|ward|department|office"
    r"|verbal\w*|critical|results?|findings?)\b(?! (?:as |are |is )?discussed (?:above|below))",
    re.IGNORECASE,
)
LISTENER_BY_NAME = re.compile(r"\b(?:to|with|for) [A-Z][a-z]*[.,]? [A-Z]|\b(?:TO|WITH|FOR) [A-Z]+, [A-Z]")
CONTACT = re.compile(
    r"\(\d{2,5}\) ?\d{3,4}[ .-]?\d{3,4}|\b\d{3}[.-]\d{4}\b|\b\d{3,5}[ -]\d{3,4}[ -]\d{3,4}\b|\+\d[\d ()-]{7,}"
    r"|\b\d{10,12}\b|\w@\w+\.\w|\bwww\.|https?://"
    r"|\b(?:hot|help|consult(?:ation)?) ?line\b|\b(?:tel|phone|fax|pager|ext)\b\W{0,3}\d",
    re.IGNORECASE,
)
ELSEWHERE = re.compile(r"\bdiscussed (?:above|below|previously|in)\b", re.IGNORECASE)
# SENTENCES and PIECES (sentences and lines) split after the space, and never after an initial or a title.
SENTENCES = re.compile(r"(?<=[.!?] )(?<!\b[A-Za-z]\. )(?<!\b(?i:dr|mr|ms)\. )(?<!\b(?i:prof)\. )")
PIECES = re.compile(rf"(?<=\n)|{SENTENCES.pattern}")
CLAUSE = re.compile(r"[,;(–—]| - |(?<=[a-z]) (?=(?:These|The|This|Findings|Results|Discussed|Dr)\b)")
LAST_CLAUSE = re.compile(r", ([A-ZÀ-Þ][\w'’-]+)$")
ITEM_NUMBER = re.compile(r"\d{1,2}[.)]")
BULLET = re.compile(r"[-*•–]+ ?(?=[^\W\d_]|\d+ )")
FIELD = re.compile(r"[A-Z][A-Za-z /]{1,30}:")
SPACES = re.compile(r"[^\S\n]+")
AROUND_LINE_BREAK = re.compile(r" ?\n ?")
RULE = re.compile(r"[-=*~#]{2,}(?=\s|$)|_{5,}")
NAME_ALONE = re.compile(r"[\W_]*(?:[A-ZÀ-Þ][\w'’.-]*,?\s*|(?:van|von|de|der|of|and)\s+){2,6}[^a-z]*")
VERDICT = re.compile(
    r"\b(?:no|not|normal|negative|clear|stable|unchanged|unremarkable|none|see|as|chest|acute|is|are|with)\b",
    re.IGNORECASE,
)


def without_boilerplate(section: str) -> str:
    """Returns the rest of the section on one line, with single spaces."""
    kept: list[str] = []
    for sentence in SENTENCES.split(_on_one_line(_without_signatures(RULE.sub(" ", section)))):
        if text := _without_call_note(sentence.strip()):
            kept.append(text)
        elif kept and ITEM_NUMBER.fullmatch(kept[-1]):
            kept.pop()
    return " ".join(kept)


def _on_one_line(section: str) -> str:
    """A line that is a statement of its own gets a full stop, or its "no" would reach into the next line."""
    lines = [line.strip() for line in section.split("\n") if line.strip()]
    has_stops = "." in section.rstrip().removesuffix(".")
    joined = []
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        capitalised = following[:1].isupper() and following[1:2].islower()
        opens_statement = BULLET.match(following) or FIELD.match(following) or (capitalised and not has_stops)
        bullet = BULLET.match(line)
        text = line[bullet.end() :] if bullet else line
        joined.append(f"{text}." if opens_statement and text[-1].isalnum() else text)
    return " ".join(" ".join(joined).split())


def _without_signatures(section: str) -> str:
    """Drops the lines and sentences from each signature up to the next one that describes the image."""
    section = AROUND_LINE_BREAK.sub("\n", SPACES.sub(" ", section))
    signatures = [found.start() for found in SIGNATURE.finditer(section.replace("\n", " "))]  # one may span lines
    kept: list[str] = []
    end = 0
    in_signature = False
    for piece in PIECES.split(section):
        start, end = end, end + len(piece)
        if starts := [offset for offset in signatures if start <= offset < end]:
            before = piece[: starts[0] - start]
            if not in_signature and (_is_verdict(before) or (before.strip() and not _is_closed(kept))):
                kept.append(before.rstrip(" ([*-–—,;|") + "\n")
            in_signature = True
        elif not in_signature or (_is_clinical(piece) and not PERSON.search(piece)):
            kept.append(piece)
            in_signature = False
    return "".join(_without_closing_names(kept))


def _without_closing_names(pieces: list[str]) -> list[str]:
    """Drops the last lines if they hold nothing but a name, a title or a date."""
    keep = len(pieces)
    in_sentence = False  # a later piece ends a sentence, which this one may be a part of
    for index in reversed(range(1, len(pieces))):
        piece = pieces[index].strip()
        has_title = PERSON.search(piece) and not TOLD.search(piece) and len(piece.split()) <= 12
        is_capitalised = not any(map(str.islower, piece)) or piece.istitle() or NAME_ALONE.fullmatch(piece)
        may_be_closing = has_title or (is_capitalised and not VERDICT.search(piece))
        if piece and (not may_be_closing or _is_clinical(piece)):
            break
        if piece.endswith(".") and not has_title and "." not in piece[-4:-1]:  # "M.D." ends no sentence
            in_sentence = True
        is_bare_name = NAME_ALONE.fullmatch(piece) and not (in_sentence or piece.endswith(".") or "XXXX" in piece)
        stands_out = piece[:1].isupper() and (has_title or (piece.istitle() and pieces[index - 1].endswith("\n")))
        if (has_title or is_bare_name) and (_is_closed(pieces[:index]) or stands_out):
            keep = index
    return pieces[:keep]


@lru_cache(maxsize=16_384)
def _without_call_note(sentence: str) -> str:
    told = TOLD.search(sentence)
    if told and not _names_a_listener(sentence) and (ELSEWHERE.search(sentence) or _is_clinical(sentence)):
        told = None
    note = told or PERSON.search(sentence) or CONTACT.search(sentence)
    if not note:
        return sentence
    # "Large pneumothorax, discussed with Dr. Lee." keeps its finding.
    breaks = [found.start() for found in CLAUSE.finditer(sentence, 0, note.end()) if found.start() <= note.start()]
    finding = sentence[: max(breaks, default=0)].strip()
    surname = LAST_CLAUSE.search(finding)
    if not _is_verdict(finding):
        finding = _up_to_last_finding(sentence[: note.start()])
    elif surname and singular(surname[1]) not in load_lexicon().words:
        finding = finding[: surname.start()]  # as in "Effusion, Lee, Ann informed."
    return f"{finding.rstrip('.')}." if finding else ""


def _up_to_last_finding(text: str) -> str:
    """Returns "" if the text has no finding, or if cutting it after the last one would change its labels."""
    start = text[: max((fact.end for fact in facts(text)), default=0)]
    return start if states(start) == states(text) else ""


def _names_a_listener(sentence: str) -> bool:
    if PERSON.search(sentence) or LISTENER_BY_NAME.search(sentence):
        return True
    return bool(LISTENER.search(sentence)) and not ELSEWHERE.search(sentence)


def _is_closed(pieces: list[str]) -> bool:
    """Whether the text so far ends a sentence or a paragraph."""
    return not pieces or not pieces[-1].strip() or pieces[-1].rstrip().endswith((".", "!", "?"))


def _is_verdict(text: str) -> bool:
    """Whether the text describes the image. "Normal exam" does, although it names no finding."""
    return _is_clinical(text) or bool(VERDICT.search(text) and not PERSON.search(text))


def _is_clinical(text: str) -> bool:
    return bool(states(text))
