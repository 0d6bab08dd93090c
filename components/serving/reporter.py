"""Studies' reports from their image files. Every way of using a model comes here, so all give the same report."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from glve_cedt.components.data.batches import inference_batch, whole
from glve_cedt.components.data.images.loading import ImageSource
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.data.sequences import in_batches
from glve_cedt.components.serving.study_images import GivenImage, PreparedStudy, prepare_study
from glve_cedt.components.text.labeller.labels import label
from glve_cedt.components.writer.drafting import draft_batch
from glve_cedt.components.writer.editor import Editor
from glve_cedt.components.writer.model import DESCRIPTION_FILE, ReportModel
from glve_cedt.infra.errors import InputError
from glve_cedt.models.glve import Extraction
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

    def read_study(self, given: Sequence[GivenImage]) -> Prediction:
        return self.read_batch([self.prepare(given)])[0]

    def prepare(self, given: Sequence[GivenImage]) -> PreparedStudy:
        return prepare_study(given, self.model.settings.extractor.resize)

    @torch.no_grad()
    def read_batch(self, studies: Sequence[PreparedStudy]) -> list[Prediction]:
        size, extractor = self.model.settings.extractor.image_size, self.model.writer.extractor
        squares = [one.square for study in studies for one in study.images]
        parts = [extractor(whole(some, size)) for some in in_batches(squares, inference_batch(extractor.mean.device))]
        present = torch.tensor([[any(one.view == view for one in study.images) for view in VIEWS] for study in studies])
        cells = torch.cat([extractor.sequence(part.grids) for part in parts])
        drafts = draft_batch(self.model, *join_views(cells, present))
        looks = (look for part in parts for look in zip(part.heat.numpy(), _crops(part), strict=True))
        predictions = []
        for study, draft, views in zip(studies, drafts, present.split(1), strict=True):
            report = self._editor.edit(*draft) if self._editor else draft.text
            seen = [View(*one, *next(looks)) for one in study.images]
            predictions.append(Prediction(report, label(report), seen, study.warnings + self._unvalidated_views(views)))
        return predictions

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


def _crops(extraction: Extraction) -> list[Any]:
    if extraction.boxes is None:
        return [None] * len(extraction.heat)
    return list(map(tuple, extraction.boxes.double().round(decimals=4).tolist()))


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
