"""Studies' reports from their image files. Every way of using a model comes here, so all give the same report."""

import copy
import logging
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from glve_cedt.components.data.images.batches import inference_batch, whole
from glve_cedt.components.data.images.loading import ImageSource
from glve_cedt.components.data.images.views import check_image_count
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.data.truth import NO_FINDING
from glve_cedt.components.inference.checking import check_images
from glve_cedt.components.inference.format_2 import read_linearly
from glve_cedt.components.inference.grounded_report import CONVENTIONAL, GROUNDED, STYLES, grounded_report
from glve_cedt.components.inference.prediction import Prediction, View
from glve_cedt.components.inference.stored_model import check_model, folder_name, model_folder
from glve_cedt.components.inference.study_images import GivenImage, PreparedStudy, prepare_study
from glve_cedt.components.reader.assessment import NOT_ASSESSED, Assessment, assessed_names, with_state
from glve_cedt.components.reader.description import READER_FOLDER
from glve_cedt.components.reader.model import Reader, StudyReading
from glve_cedt.components.reader.view_sets import VIEW_SETS
from glve_cedt.components.text.labeller.labels import label
from glve_cedt.components.writer.drafting import draft_batch
from glve_cedt.components.writer.editor.search import Editor
from glve_cedt.components.writer.model import DESCRIPTION_FILE, Writer
from glve_cedt.components.writer.prompts import Prompt
from glve_cedt.infra.config.names import one_of
from glve_cedt.infra.errors import InputError
from glve_cedt.models.glve import Extraction
from glve_cedt.models.views import join_views

log = logging.getLogger(__name__)


class Predictor:
    """Runs on the CPU, and may be shared by threads. It has a writer (`model`), a calibrated reader, or both."""

    def __init__(self, folder: Path, name: str | None = None) -> None:
        place, self.name = model_folder(folder), name or folder_name(folder)
        self.checksums = check_model(place)
        self.model = Writer.load(place) if (place / DESCRIPTION_FILE).is_file() else None
        self.reader = Reader(place / READER_FOLDER) if self.model and self.model.has_reader else None
        self._sides = [self.model.settings.extractor.resize] if self.model else []
        if self.model:
            self.synthetic = self.model.synthetic
        else:
            self.reader = Reader(place)
            self.synthetic = self.reader.description.synthetic
        if self.reader:
            self._sides += [self.reader.backbone.resize, self.reader.input_check.layout.backbone.resize]
        self.styles = list(compress(STYLES, (self.reader, self.model)))
        self.style, self.input_check = self.styles[0], True
        learned = self.reader.description.findings if self.reader else self.model and self.model.findings
        self.assessed = assessed_names(learned) if learned else []
        self._editor = Editor(self.model.phrase_bank) if self.model and self.model.phrase_bank else None

    def with_options(self, style: str | None = None, input_check: bool | None = None) -> "Predictor":
        """The same model, with another style or with the input check on or off."""
        other = copy.copy(self)
        other.style = one_of(style, STYLES, "style") if style else self.style
        other.input_check = self.input_check if input_check is None else input_check
        if other.style not in self.styles:
            lacks = "calibrated reader" if other.style == GROUNDED else "writer"
            raise InputError(f"{self.name} has no {lacks}, so its only style is {self.style}.")
        return other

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
        """The report, each finding's probability and state, and where the model looked."""
        named = [GivenImage(one, view) for one, view in zip((frontal, lateral), VIEWS, strict=True) if one is not None]
        check_image_count(len(images) + len(named))
        return self.read_study([*map(GivenImage, images), *named])

    def read_study(self, given: Sequence[GivenImage]) -> Prediction:
        return self.read_batch([self.prepare(given)])[0]

    def prepare(self, given: Sequence[GivenImage]) -> PreparedStudy:
        """All that can refuse a study happens here."""
        study = prepare_study(given, set(self._sides), any_body_part=not self.input_check)
        checked = check_images(self.reader, study.images, refuse=self.input_check) if self.reader else []
        return study._replace(warnings=study.warnings + checked)

    @torch.no_grad()
    def read_batch(self, studies: Sequence[PreparedStudy]) -> list[Prediction]:
        present = np.array([[any(one.view == view for one in study.images) for view in VIEWS] for study in studies])
        images = [one for study in studies for one in study.images]
        readings = [StudyReading({}, {}) for _ in studies]
        if self.reader:
            readings = self.reader.read([one.squares[self.reader.backbone.resize] for one in images], present)
        squares, assessments = [one.squares[self._sides[0]] for one in images], [one.assessment for one in readings]
        extractions = self._extract(squares)
        if self.style == CONVENTIONAL:
            reports, assessments = self._write(extractions, torch.from_numpy(present), assessments)
        else:
            reports = list(map(grounded_report, assessments))
        looks = _looks(extractions)
        views = (
            View(one.view, one.position, square, *next(looks, ())) for one, square in zip(images, squares, strict=True)
        )
        return [
            Prediction(
                report,
                self._findings(report, assessment),
                [next(views) for _ in study.images],
                study.warnings + self._untested(own),
                assessment,
                reading.maps,
            )
            for study, own, report, assessment, reading in zip(
                studies, present, reports, assessments, readings, strict=True
            )
        ]

    def document(self, prediction: Prediction, sources: Sequence[str]) -> dict[str, Any]:
        """The JSON of `glve predict` and `glve serve`. `sources` names the images that were given."""
        return {
            "report": prediction.report,
            "style": self.style,
            "findings": prediction.findings,
            "assessment": prediction.assessment,
            "model": self.name,
            "synthetic": self.synthetic,
            "views": [
                {"view": one.view, "source": sources[one.position], "crop": one.crop} for one in prediction.views
            ],
            "warnings": prediction.warnings,
        }

    def _findings(self, report: str, assessment: Assessment) -> dict[str, str]:
        """A report that states nothing isn't normal: not if it is grounded, and not if nothing could be assessed."""
        findings = label(report)
        is_blind = bool(assessment) and len(with_state(assessment, NOT_ASSESSED)) == len(assessment)
        if self.style == GROUNDED or is_blind:
            findings.pop(NO_FINDING, None)
        return findings

    def _extract(self, squares: Sequence[np.ndarray]) -> list[Extraction]:
        if not self.model:
            return []
        size, extractor = self.model.settings.extractor.image_size, self.model.network.extractor
        return [extractor(whole(some, size)) for some in in_batches(squares, inference_batch(extractor.mean.device))]

    def _write(
        self, extractions: Sequence[Extraction], present: torch.Tensor, assessments: list[Assessment]
    ) -> tuple[list[str], list[Assessment]]:
        """The conventional reports. A model of format 2 assesses the studies on the way."""
        model = self.model
        assert model
        features, mask = join_views(
            torch.cat([model.network.extractor.sequence(one.grids) for one in extractions]), present
        )
        if model.linear_reader:
            prompts, assessments = read_linearly(model, features, mask)
        else:
            prompts = [Prompt.of(assessment, model.findings) for assessment in assessments]
        drafts = draft_batch(model, features, mask, prompts)
        return [self._editor.edit(*draft) if self._editor else draft.text for draft in drafts], assessments

    def _untested(self, present: np.ndarray) -> list[str]:
        """A warning, if the model's reader was never tested on this set of views."""
        if self.reader:
            tested = self.reader.description.calibration.tested_views
        elif self.model and (linear := self.model.linear_reader):
            tested = list(compress(VIEW_SETS, linear.is_validated(torch.tensor(list(VIEW_SETS.values())))))
        else:
            return []
        if (given := " and ".join(compress(VIEWS, present))) in tested:
            return []
        used = next((view for view in compress(VIEWS, present) if view in tested), None)
        outcome = (
            f"its findings come from the {used} view alone"
            if used
            else "it states no finding, whatever the study shows"
        )
        return [f"This model was not validated on {given} studies, so {outcome}."]


def _looks(extractions: Sequence[Extraction]) -> Iterator[tuple[Any, ...]]:
    """Each image's heat map and crop."""
    for _, heat, boxes in extractions:
        crops = [None] * len(heat) if boxes is None else map(tuple, boxes.double().round(decimals=4).tolist())
        yield from zip(heat.numpy(), crops, strict=True)
