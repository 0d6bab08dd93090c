"""A model's answer for one study. Runs, the gate, audits and serving all pass it around.

A grounded report has three sections: its findings as a template's lines, an impression, and its limits.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypedDict

import numpy as np

from glve_cedt.components.data.records import ABSENT, PRESENT, UNCERTAIN
from glve_cedt.components.data.truth import NO_FINDING
from glve_cedt.components.reader.assessment import (
    NOT_ASSESSED,
    POSSIBLE,
    STATED,
    Assessment,
    Probabilities,
    States,
    as_assessment,
)
from glve_cedt.components.text.draft import ONLY_DENIALS_RULE_OUT, findings_lines
from glve_cedt.components.text.finding_names import INCIDENTAL, PERTINENT, broadest, by_urgency, noun
from glve_cedt.components.text.labeller.labels import label
from glve_cedt.components.text.sentences import TERMS, Certainty
from glve_cedt.components.text.wording import capitalised, listed
from glve_cedt.components.writer.statements import Claims, broadened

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

GROUNDED, CONVENTIONAL = STYLES = ("grounded", "conventional")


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
    """For a study that was read: with the template's lines in place of the findings' sentences."""
    decided = [finding for finding, state in states.items() if state in (*STATED, ABSENT)]
    lines = findings_lines(sections["findings"] if decided else "", decided)
    return sections | {"findings": "\n".join(lines)}


def whole_text(sections: Sections, states: States, unread: Sequence[str] = ()) -> str:
    """A study that was left `unread`, for these reasons, has no draft."""
    findings = " " + sections["findings"] if unread else "\n" + as_a_draft(sections, states)["findings"]
    return f"Findings:{findings}\nImpression: {sections['impression']}\nLimits: {sections['limits']}"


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


@dataclass(frozen=True)
class View:
    view: str  # frontal or lateral
    position: int  # among the images that were given
    image: np.ndarray  # uint8 and square, as the model saw it
    heat_map: np.ndarray | None = None  # GLVE's, [rows, columns] over the whole image
    crop: tuple[float, float, float, float] | None = None  # left, top, right, bottom in fractions, with a local CNN


@dataclass(frozen=True)
class Prediction:
    id: str  # the study's, if it has one
    model: str
    style: str
    report: str = ""
    # A model without a reader leaves these three empty.
    probabilities: Probabilities = field(default_factory=dict)
    states: States = field(default_factory=dict)
    features: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))  # the reader's, of the first image
    unverified: list[str] = field(default_factory=list)  # the findings whose rule the site has not verified
    withheld: list[str] = field(default_factory=list)  # those whose probability serves only scores, and is never shown
    warnings: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # why nothing is stated or denied, as keys of WHY_UNREAD
    sections: Sections = field(default_factory=lambda: Sections(findings="", impression="", limits=""))
    drafted: int | None = None  # the findings section's sentences that are the writer's, if it drafts this style
    # These two are for display. Only a study that was given as image files has them.
    views: list[View] = field(default_factory=list)
    maps: dict[str, np.ndarray] = field(default_factory=dict)  # by finding, [rows, columns] over the frontal image

    @cached_property
    def assessment(self) -> Assessment:
        return as_assessment(self.probabilities, self.states, self.unverified)

    @cached_property
    def findings(self) -> dict[str, str]:
        """What the report names: by the assessment in the grounded style, and by the labeller in the other."""
        if self.style == GROUNDED:
            labels = {PRESENT: PRESENT, POSSIBLE: UNCERTAIN, ABSENT: ABSENT}
            return {finding: labels[state] for finding, state in self.states.items() if state in labels}
        findings = label(self.report)
        if set(self.states.values()) == {NOT_ASSESSED}:
            findings.pop(NO_FINDING, None)
        return findings

    def to_json(self) -> dict[str, Any]:
        names = ("report", "sections", "style", "findings", "assessment", "withheld", "unread", "model", "warnings")
        return {name: getattr(self, name) for name in names}

    @property
    def scored_text(self) -> str:
        """What is compared with a reference. A grounded report's other sections only repeat its findings."""
        return self.sections["findings"] if self.style == GROUNDED else self.report


def reports_by_id(predictions: list[Prediction]) -> dict[str, str]:
    return {prediction.id: prediction.scored_text for prediction in predictions}
