"""The form of a grounded report: its findings, an impression, and its limits."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import TypedDict

from glve_cedt.components.reader.assessment import Assessment, with_state
from glve_cedt.components.reader.states import STATED
from glve_cedt.components.text.certainty import TERMS, Certainty
from glve_cedt.components.text.wording import capitalised, listed
from glve_cedt.components.writer.editor.claims import Claims, broadest
from glve_cedt.components.writer.editor.finding_names import INCIDENTAL, PERTINENT, by_urgency, noun

# The labeller must find no statement and no denial in any of these.
NOTHING_DECIDED = "Nothing is stated or ruled out."
NO_ASSESSMENT = "There is no assessment: the model decided nothing."
ONLY_DENIALS = "No {}. Other findings are not excluded."
CANT_EXCLUDE = "This report can't be used to exclude {}."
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
    findings: str
    impression: str
    limits: str


def grounded_sections(findings: str, assessment: Assessment, places: Mapping[str, str], age_checked: bool) -> Sections:
    claims = Claims.grounded(assessment)
    undecided = broadest([finding for finding in by_urgency(PERTINENT) if finding not in _decided(assessment, claims)])
    rest = "anything else" if undecided else "anything"
    limits = [CANT_EXCLUDE.format(listed([*map(noun, undecided), f"{rest} that it doesn't mention"], "or"))]
    if not all(assessment[finding]["verified"] for finding in claims.required):
        limits.append(NOT_VERIFIED)
    if not age_checked:
        limits.append(AGE_NOT_CHECKED)
    impression = _statements(claims, places) or _denials(claims) or NO_ASSESSMENT
    return Sections(findings=findings or NOTHING_DECIDED, impression=impression, limits=" ".join(limits))


def unread_sections(reasons: Sequence[str]) -> Sections:
    """`reasons` are keys of WHY_UNREAD."""
    impression = f"The study was not read, because {listed(WHY_UNREAD[reason] for reason in reasons)}."
    return Sections(findings=NOTHING_DECIDED, impression=impression, limits=CANT_EXCLUDE.format("anything"))


def whole_text(sections: Sections) -> str:
    return "\n".join(f"{name.capitalize()}: {text}" for name, text in sections.items())


def _decided(assessment: Assessment, claims: Claims) -> set[str]:
    return {*claims.required, *with_state(assessment, *STATED)}


def _denials(claims: Claims) -> str:
    denied = broadest(by_urgency(claims.required))
    return ONLY_DENIALS.format(listed(map(noun, denied), "or")) if denied else ""


def _statements(claims: Claims, places: Mapping[str, str]) -> str:
    """A sentence for each finding, the most urgent first. Incidental ones that are equally sure share one."""

    def named(finding: str) -> str:
        return f"{places[finding]} {noun(finding)}" if finding in places else noun(finding)

    def sentence(findings: Sequence[str]) -> str:
        level = claims.stated[findings[0]]
        term = "" if level == Certainty.CERTAIN else f"{TERMS[level]} "
        return capitalised(f"{term}{listed(map(named, findings))}.")

    ordered = by_urgency(claims.stated)
    incidental = sorted((name for name in ordered if name in INCIDENTAL), key=claims.stated.__getitem__, reverse=True)
    groups = [[finding] for finding in ordered if finding not in INCIDENTAL]
    groups += [list(findings) for _, findings in groupby(incidental, claims.stated.get)]
    return " ".join(map(sentence, groups))
