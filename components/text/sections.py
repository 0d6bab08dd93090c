"""A whole radiology report, split into the sections that the pipeline uses."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from glve_cedt.components.text.addenda import WITHDRAWS_ALL, cut_addenda, without_withdrawn
from glve_cedt.components.text.boilerplate import SENTENCES, without_boilerplate
from glve_cedt.components.text.headings import BODY, Heading, headings
from glve_cedt.components.text.labeller.labels import states
from glve_cedt.components.text.markup import plain_text
from glve_cedt.components.text.wording import capitalised
from glve_cedt.infra.errors import InputError

SECTIONS = (*BODY, "both")  # what can be trained on or scored
PARAGRAPH = re.compile(r"\n\s*\n")
# A section that is empty, or only points to another.
PLACEHOLDER = re.compile(
    r"\W*(?:(?:none|nil|null|n\W?a|not (?:applicable|available|provided|given)|please|kindly|see|refer|to|the|same|as"
    r"|per|in|under|for|of|this|is|are|described|detailed|discussed|noted|stated|included|given|above|below|section"
    r"|report|body|details?|full|findings?|impressions?|conclusions?|summary|and|\d)\b\W*)*",
    re.IGNORECASE,
)


class Sections(NamedTuple):
    findings: str = ""
    impression: str = ""
    indication: str = ""
    headed: bool = False  # without headings, the whole text is the findings


def split_sections(report: str, impression: str = "", indication: str = "") -> Sections:
    """`impression` and `indication` are for tables that have columns for them. They win over the report's own."""
    (report, addenda), (impression, further) = (cut_addenda(plain_text(text)) for text in (report, impression))
    whole, apart = _split(report, "findings"), _split(impression, "impression")
    sections = Sections(
        whole.findings or apart.findings,
        apart.impression or whole.impression,
        without_boilerplate(plain_text(indication)) or whole.indication,
        whole.headed or apart.headed or bool(addenda or further),
    )
    for addendum in dict.fromkeys([*addenda, *further]):
        sections = _amended(sections, addendum)
    return sections


def has_headings(report: str) -> bool:
    original, addenda = cut_addenda(plain_text(report))
    return bool(addenda or headings(original))


def section_named(word: str) -> str:
    if word.lower() not in SECTIONS:
        raise InputError(f"There is no section {word!r}. Choose from {', '.join(SECTIONS)}.")
    return word.lower()


def section_text(findings: str, impression: str, section: str) -> str:
    if section != "both":
        return findings if section == "findings" else impression
    return _joined(findings, impression)


def _amended(original: Sections, addendum: str) -> Sections:
    """An addendum that is a whole new report replaces the old one. Any other corrects it, and is added to it."""
    added = _split(addendum, "findings")
    findings, impression = (_about_the_image(text) for text in added[:2])
    if not (findings or impression):
        return original
    has_both = set(BODY) <= {heading.kind for heading in headings(addendum)}
    if has_both or WITHDRAWS_ALL.search(addendum):
        return original._replace(findings=findings, impression=impression)
    corrections = _joined(findings, impression)
    kept_findings, kept_impression = (without_withdrawn(text, corrections) for text in original[:2])
    if original.impression and not original.findings:
        findings, impression = "", corrections
    elif original.impression and not kept_impression:
        impression = impression or findings
    return original._replace(findings=_joined(kept_findings, findings), impression=_joined(kept_impression, impression))


def _about_the_image(text: str) -> str:
    """Less the sentences that only say why there is an addendum."""
    return " ".join(capitalised(sentence.strip()) for sentence in SENTENCES.split(text) if states(sentence))


def _joined(first: str, second: str) -> str:
    stop = "." if first and second and not first.endswith((".", "!", "?")) else ""
    return f"{first}{stop} {second}".strip()


def _content(section: str) -> str:
    text = without_boilerplate(section)
    return "" if PLACEHOLDER.fullmatch(text) else text


def _split(text: str, opening: str) -> Sections:
    """`opening` is the section that a text without headings is."""
    if not (found := headings(text)):
        return Sections(**{opening: _content(text)})  # type: ignore[arg-type]
    ends = [*(one.start for one in found[1:]), len(text)]
    bodies = [text[one.end : end] for one, end in zip(found, ends, strict=True)]

    def section(kind: str) -> str:
        own = (_content(body) for one, body in zip(found, bodies, strict=True) if one.kind == kind)
        return " ".join(dict.fromkeys(one for one in own if any(map(str.isalnum, one))))

    named = {kind: section(kind) for kind in (*BODY, "indication")}
    if not any(one.kind == opening for one in found):
        named[opening] = _unheaded(text[: found[0].start], found, bodies)
        if named["indication"].endswith(named[opening]):
            named["indication"] = named["indication"].removesuffix(named[opening]).strip()
    return Sections(**named, headed=True)


def _unheaded(opening: str, found: Sequence[Heading], bodies: Sequence[str]) -> str:
    """Findings without their heading: under a view's name, in paragraphs after the background, or first of all."""
    last = next((at for at, one in enumerate(found) if one.kind in BODY), len(found))
    candidates = [
        body if one.kind == "view" else "\n\n".join(PARAGRAPH.split(body.strip())[1:])
        for one, body in zip(found[:last], bodies, strict=False)
    ]
    texts = map(_content, [*reversed(candidates), opening])
    return next((text for text in texts if re.search(r"[^\W\d]{2}\.(?:\s|$)", text)), "")
