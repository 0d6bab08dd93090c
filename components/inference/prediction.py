"""The prediction record: a model's answer for one study. Runs, the gate, audits and serving all pass this around."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from glve_cedt.components.data.truth import NO_FINDING
from glve_cedt.components.reader.assessment import NOT_ASSESSED, Assessment, Probabilities, States, as_assessment
from glve_cedt.components.text.labeller.labels import label

GROUNDED, CONVENTIONAL = STYLES = ("grounded", "conventional")


@dataclass(frozen=True)
class View:
    view: str  # frontal or lateral
    position: int  # among the images that were given
    image: np.ndarray  # uint8 and square, as the model saw it
    heat_map: np.ndarray | None = None  # GLVE's, [rows, columns] over the whole image, if GLVE was run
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
    warnings: list[str] = field(default_factory=list)
    # These two are for display. Only a study that was given as image files has them.
    views: list[View] = field(default_factory=list)
    maps: dict[str, np.ndarray] = field(default_factory=dict)  # by finding, [rows, columns] over the frontal image

    @cached_property
    def assessment(self) -> Assessment:
        return as_assessment(self.probabilities, self.states)

    @cached_property
    def findings(self) -> dict[str, str]:
        """The report's labels. Silence is not `no_finding` in the grounded style, or where nothing was assessed."""
        findings = label(self.report)
        if self.style == GROUNDED or set(self.states.values()) == {NOT_ASSESSED}:
            findings.pop(NO_FINDING, None)
        return findings


def reports_by_id(predictions: list[Prediction]) -> dict[str, str]:
    return {prediction.id: prediction.report for prediction in predictions}
