"""A whole radiology report, split into the sections that the pipeline uses."""

import html
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from glve_cedt.components.text.addenda import WITHDRAWS_ALL, cut_addenda, without_withdrawn
from glve_cedt.components.text.boilerplate import SENTENCES, without_boilerplate
from glve_cedt.components.text.escapes import without_escapes
from glve_cedt.components.text.headings import BODY, headings
from glve_cedt.components.text.labeller.labels import states
from glve_cedt.components.text.wording import capitalised
from glve_cedt.infra.errors import InputError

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
