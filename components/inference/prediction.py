"""The prediction record: a model's answer for one study. Runs, the gate, audits and serving all pass this around."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from glve_cedt.components.data.labels import ABSENT, PRESENT, UNCERTAIN
from glve_cedt.components.data.truth import NO_FINDING
from glve_cedt.components.inference.report_form import Sections
from glve_cedt.components.reader.assessment import Assessment, Probabilities, States, as_assessment
from glve_cedt.components.reader.states import NOT_ASSESSED, POSSIBLE
from glve_cedt.components.text.labeller.labels import label

GROUNDED, CONVENTIONAL = STYLES = ("grounded", "conventional")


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
