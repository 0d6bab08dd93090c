"""One study's report from its image files. Every way of using a model comes here, so all give the same report."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from glve_cedt.components.data.batches import whole
from glve_cedt.components.data.images.loading import ImageSource, to_square
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.serving.study_images import GivenImage, choose_images
from glve_cedt.components.text.labeller.labels import label
from glve_cedt.components.writer.drafting import draft_batch
from glve_cedt.components.writer.editor import Editor
from glve_cedt.components.writer.model import DESCRIPTION_FILE, ReportModel
from glve_cedt.infra.errors import InputError
from glve_cedt.models.views import join_views

CARD_FILE = "MODEL_CARD.md"  # in an exported folder, under the version's name as its title

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class View:
    view: str  # frontal or lateral
    position: int  # among the images that were given
    image: np.ndarray  # uint8 and square, as the model saw it
    heat_map: np.ndarray  # [rows, columns] over the whole image
    crop: tuple[float, float, float, float] | None  # left, top, right, bottom in fractions; None without a local CNN


@dataclass(frozen=True)
class Prediction:
    report: str
    findings: dict[str, str]
    views: list[View]
    warnings: list[str]


class Reporter:
    """Runs on the CPU, and may be shared by threads."""

    def __init__(self, folder: Path, name: str | None = None) -> None:
        self.model = ReportModel.load(model_folder(folder))
        self.name = name or _folder_name(folder)
        self.synthetic = self.model.synthetic
        self._editor = Editor(self.model.phrase_bank) if self.model.phrase_bank else None

    def report(
        self, *images: ImageSource, frontal: ImageSource | None = None, lateral: ImageSource | None = None
    ) -> str:
        """The report for a frontal image, a lateral one or both. The view of unnamed images is found out."""
        prediction = self.read(*images, frontal=frontal, lateral=lateral)
        for warning in prediction.warnings:
            log.warning(warning)
        return prediction.report

    def read(
        self, *images: ImageSource, frontal: ImageSource | None = None, lateral: ImageSource | None = None
    ) -> Prediction:
        """The report, the findings that it states, and where the model looked."""
        named = [GivenImage(one, view) for one, view in zip((frontal, lateral), VIEWS, strict=True) if one is not None]
        return self.read_study([*map(GivenImage, images), *named])

    @torch.no_grad()
    def read_study(self, given: Sequence[GivenImage]) -> Prediction:
        chosen, warnings = choose_images(given)
        settings, extractor = self.model.settings.extractor, self.model.writer.extractor
        squares = [to_square(one.image, settings.resize) for one in chosen]
        extraction = extractor(whole(squares, settings.image_size))
        present = torch.tensor([[any(one.view == view for one in chosen) for view in VIEWS]])
        [draft] = draft_batch(self.model, *join_views(extractor.sequence(extraction.grids), present))
        report = self._editor.edit(*draft) if self._editor else draft.text
        boxes = extraction.boxes
        crops = [None] * len(chosen) if boxes is None else list(map(tuple, boxes.double().round(decimals=4).tolist()))
        seen = [
            View(one.view, one.position, square, heat.numpy(), crop)
            for one, square, heat, crop in zip(chosen, squares, extraction.heat, crops, strict=True)
        ]
        return Prediction(report, label(report), seen, [*warnings, *self._unvalidated_views(present)])

    def _unvalidated_views(self, present: torch.Tensor) -> list[str]:
        reader = self.model.reader
        if not reader or reader.is_validated(present):
            return []
        used = reader.views_used(present)
        given, read = (" and ".join(compress(VIEWS, views[0])) for views in (present, used))
        outcome = "it states no finding, whatever the study shows"
        if reader.is_validated(used):
            outcome = f"its findings come from the {read} view alone"
        return [f"This model was not validated on {given} studies, so {outcome}."]

    def document(self, prediction: Prediction, sources: Sequence[str]) -> dict[str, Any]:
        """The JSON of `glve predict` and `glve serve`. `sources` names the images that were given."""
        return {
            "report": prediction.report,
            "findings": prediction.findings,
            "model": self.name,
            "synthetic": self.synthetic,
            "views": [
                {"view": one.view, "source": sources[one.position], "crop": one.crop} for one in prediction.views
            ],
            "warnings": prediction.warnings,
        }


def model_folder(folder: Path) -> Path:
    """Where the weights and their description lie: in `folder` itself, or inside it if it is an MLflow model."""
    for description in (folder / DESCRIPTION_FILE, *folder.glob(f"data/*/{DESCRIPTION_FILE}")):
        if description.is_file():
            return description.parent
    raise InputError(f"{folder} is not a model folder: it has no {DESCRIPTION_FILE}. `glve export` writes one.")


def _folder_name(folder: Path) -> str:
    card = folder / CARD_FILE
    if not card.is_file():
        return str(folder)
    title = card.read_text(encoding="utf-8", errors="replace").partition("\n")[0]
    return f"{title.strip('# ')} in {folder}"
