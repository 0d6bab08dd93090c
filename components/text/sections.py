"""A whole radiology report, split into the sections that the pipeline uses."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from glve_cedt.components.text.boilerplate import without_boilerplate
from glve_cedt.components.text.headings import BODY, Heading, headings
from glve_cedt.infra.errors import InputError

SECTIONS = (*BODY, "both")  # what can be trained on or scored
CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f]|</?(?:[biu]|em|strong)>", re.IGNORECASE)
LINE_BREAKS = re.compile(r"\r\n?|_x000D_\n?|\\\.br\\|</?(?:br|p|div|h\d) ?/?>|\\n|[|\u2028\u2029\x85]", re.IGNORECASE)
PARAGRAPH = re.compile(r"\n\s*\n")


class Sections(NamedTuple):
    findings: str = ""
    impression: str = ""
    indication: str = ""
    headed: bool = False  # without headings, the whole text is the findings


def split_sections(report: str, impression: str = "", indication: str = "") -> Sections:
    """`impression` and `indication` are for tables that have columns for them. They win over the report's own."""
    whole, apart = _split(report, "findings"), _split(impression, "impression")
    return Sections(
        whole.findings or apart.findings,
        apart.impression or whole.impression,
        without_boilerplate(indication) or whole.indication,
        whole.headed or apart.headed,
    )


def section_named(word: str) -> str:
    if word.lower() not in SECTIONS:
        raise InputError(f"There is no section {word!r}. Choose from {', '.join(SECTIONS)}.")
    return word.lower()


def section_text(findings: str, impression: str, section: str) -> str:
    if section != "both":
        return findings if section == "findings" else impression
    stop = "." * bool(findings and impression and not findings.endswith((".", "!", "?")))
    return f"{findings}{stop} {impression}".strip()


def _split(report: str, opening: str) -> Sections:
    """`opening` is the section that a text without headings is."""
    text = CONTROLS.sub(" ", LINE_BREAKS.sub("\n", unicodedata.normalize("NFC", report)))
    if not (found := headings(text)):
        return Sections(**{opening: without_boilerplate(text)})  # type: ignore[arg-type]
    ends = [*(one.start for one in found[1:]), len(text)]
    bodies = [text[one.end : end] for one, end in zip(found, ends, strict=True)]

    def section(kind: str) -> str:
        own = (without_boilerplate(body) for one, body in zip(found, bodies, strict=True) if one.kind == kind)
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
    texts = map(without_boilerplate, [*reversed(candidates), opening])
    return next((text for text in texts if re.search(r"[^\W\d]{2}\.(?:\s|$)", text)), "")
