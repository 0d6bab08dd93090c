"""What a model says of one study."""

from dataclasses import dataclass, field

import numpy as np

from glve_cedt.components.reader.assessment import Assessment


@dataclass(frozen=True)
class View:
    view: str  # frontal or lateral
    position: int  # among the images that were given
    image: np.ndarray  # uint8 and square, as the model saw it
    heat_map: np.ndarray | None = None  # GLVE's, [rows, columns] over the whole image; None without a writer
    crop: tuple[float, float, float, float] | None = None  # left, top, right, bottom in fractions, with a local CNN


@dataclass(frozen=True)
class Prediction:
    report: str
    findings: dict[str, str]  # as the labeller reads the report
    views: list[View]
    warnings: list[str]
    assessment: Assessment = field(default_factory=dict)
    maps: dict[str, np.ndarray] = field(default_factory=dict)  # by finding, [rows, columns] over the frontal image
