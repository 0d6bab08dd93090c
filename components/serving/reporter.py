"""One study's report from its image files. Every way of using a model comes here, so all give the same report."""

import io
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from glve_cedt.components.data.batches import whole
from glve_cedt.components.data.images.loading import load_image, to_square
from glve_cedt.components.data.images.views import order_views
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.text.labeller.labels import label
from glve_cedt.components.writer.drafting import draft_batch
from glve_cedt.components.writer.editor import Editor
from glve_cedt.components.writer.model import DESCRIPTION_FILE, ReportModel
from glve_cedt.infra.errors import InputError
from glve_cedt.models.views import join_views

ImageSource = str | Path | bytes | Image.Image
CARD_FILE = "MODEL_CARD.md"  # in an exported folder, under the version's name as its title

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class View:
    view: str  # frontal or lateral, as told from the image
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

    def report(self, *images: ImageSource) -> str:
        """The report for a frontal image, a lateral one, or both in either order."""
        prediction = self.read(*images)
        for warning in prediction.warnings:
            log.warning(warning)
        return prediction.report

    @torch.no_grad()
    def read(self, *images: ImageSource) -> Prediction:
        """The report, the findings that it states, and where the model looked."""
        if not 1 <= len(images) <= len(VIEWS):
            raise InputError(f"A study is a frontal image, a lateral one or both, and {len(images)} were given.")
        loaded = [_load(image) for image in images]
        chosen = dict(zip(VIEWS, order_views(loaded), strict=True))
        views = {view: image for view, image in chosen.items() if image is not None}
        settings, extractor = self.model.settings.extractor, self.model.writer.extractor
        squares = [to_square(image, settings.resize) for image in views.values()]
        extraction = extractor(whole(squares, settings.image_size, extractor.mean.device))
        present = torch.tensor([[view in views for view in VIEWS]])
        [draft] = draft_batch(self.model, *join_views(extractor.sequence(extraction.grids), present))
        report = self._editor.edit(*draft) if self._editor else draft.text
        boxes = extraction.boxes
        crops = [None] * len(views) if boxes is None else list(map(tuple, boxes.double().round(decimals=4).tolist()))
        seen = [
            View(view, [one is image for one in loaded].index(True), square, heat.numpy(), crop)
            for (view, image), square, heat, crop in zip(views.items(), squares, extraction.heat, crops, strict=True)
        ]
        unread = f"Both images look like {seen[0].view} views, so only the first was read."
        return Prediction(report, label(report), seen, [unread] if len(seen) < len(images) else [])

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


def _load(image: ImageSource) -> Image.Image:
    if not isinstance(image, Image.Image):
        return load_image(image)
    upright = ImageOps.exif_transpose(image)  # always a copy
    if upright.mode == "L":
        return upright
    file = io.BytesIO()  # through the one loader, which knows what to do with 16 bits
    upright.save(file, "TIFF", compression="raw")
    return load_image(file.getvalue())
