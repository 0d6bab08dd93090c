"""The form of a grounded report: its findings as a template's lines, an impression, and its limits."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from glve_cedt.components.data.labels import ABSENT
from glve_cedt.components.reader.assessment import Assessment, States
from glve_cedt.components.reader.states import STATED
from glve_cedt.components.text.certainty import TERMS, Certainty
from glve_cedt.components.text.draft import ONLY_DENIALS_RULE_OUT, findings_lines
from glve_cedt.components.text.finding_names import INCIDENTAL, PERTINENT, broadest, by_urgency, noun
from glve_cedt.components.text.wording import capitalised, listed
from glve_cedt.components.writer.editor.claims import Claims, broadened

# The labeller must find no statement and no denial in any of these.
NOTHING_DECIDED = "Nothing is stated or ruled out."
NO_IMPRESSION = "[For the radiologist: the model decided nothing that would change care.]"
NOT_EXCLUDED = "[Other findings are not excluded.]"
NOTHING_EXCLUDED = "This report can't be used to exclude anything."
NOT_VERIFIED = "Some of these statements rest on thresholds that were not verified at this site."
AGE_NOT_CHECKED = "The patient's age was not checked."
WHY_UNREAD = {
    "not_chest": "an image doesn't look like a chest X-ray",
    "turned": "an image looks turned on its side or upside down",
    "inverted": "an image looks inverted",
    "unfamiliar": "an image is unlike the model's training films",
    "age": "the patient's age is outside those that the model was trained on",
    "views": "the model was not validated on its views",
}


class Sections(TypedDict):
    findings: str  # the sentences alone, which are what is scored
    impression: str
    limits: str


def grounded_sections(findings: str, assessment: Assessment, places: Mapping[str, str], age_checked: bool) -> Sections:
    claims, limits = Claims.grounded(assessment), [ONLY_DENIALS_RULE_OUT]
    if not all(assessment[finding]["verified"] for finding in claims.required):
        limits.append(NOT_VERIFIED)
    if not age_checked:
        limits.append(AGE_NOT_CHECKED)
    return Sections(
        findings=findings or NOTHING_DECIDED, impression=_impression(claims, places), limits=" ".join(limits)
    )


def unread_sections(reasons: Sequence[str]) -> Sections:
    """`reasons` are keys of WHY_UNREAD."""
    impression = f"The study was not read, because {listed(WHY_UNREAD[reason] for reason in reasons)}."
    return Sections(findings=NOTHING_DECIDED, impression=impression, limits=NOTHING_EXCLUDED)


def as_a_draft(sections: Sections, states: States) -> Sections:
    """With the template's lines in place of the findings' sentences. An unread study has no draft."""
    if sections["limits"] == NOTHING_EXCLUDED:
        return sections
    decided = [finding for finding, state in states.items() if state in (*STATED, ABSENT)]
    lines = findings_lines(sections["findings"].removeprefix(NOTHING_DECIDED), decided)
    return sections | {"findings": "\n".join(lines)}


def whole_text(sections: Sections, states: States) -> str:
    draft = as_a_draft(sections, states)
    before_findings = "\n" if "\n" in draft["findings"] else " "
    return (
        f"Findings:{before_findings}{draft['findings']}\nImpression: {draft['impression']}\nLimits: {draft['limits']}"
    )


def _impression(claims: Claims, places: Mapping[str, str]) -> str:
    """What would change care, the most urgent first: the findings that are stated or, without any, those denied."""

    def statement(finding: str) -> str:
        level = claims.stated[finding]
        words = ["" if level == Certainty.CERTAIN else TERMS[level], places.get(finding), noun(finding)]
        return capitalised(f"{' '.join(filter(None, words))}.")

    stated = by_urgency(claims.stated.keys() - INCIDENTAL)
    denied = by_urgency(claims.required - {*claims.stated, "support_devices"})
    denied = broadest([finding for finding in denied if finding in PERTINENT] or denied)
    if not (stated or denied):
        return NO_IMPRESSION
    text = " ".join(map(statement, stated)) or f"No {listed(map(noun, denied), 'or')}."
    return text if broadened(claims.required).issuperset(PERTINENT) else f"{text} {NOT_EXCLUDED}"
