"""The predictor: from studies to predictions. Every use of a model comes here, so all give the same answer."""

import copy
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from glve_cedt.components.data.images.loading import ImageSource
from glve_cedt.components.data.images.views import check_image_count
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.inference.checking import check_studies
from glve_cedt.components.inference.grounded_report import grounded_report
from glve_cedt.components.inference.prediction import CONVENTIONAL, GROUNDED, STYLES, Prediction
from glve_cedt.components.inference.prepared_batch import PreparedBatch
from glve_cedt.components.inference.stored_model import StoredModel, folder_name
from glve_cedt.components.inference.study_images import Decoder, GivenImage, PreparedStudy, prepare_study
from glve_cedt.components.reader.assessment import Assessments
from glve_cedt.components.reader.outputs import Outputs
from glve_cedt.components.writer.drafting import Prompt, draft_batch
from glve_cedt.infra.config.names import one_of
from glve_cedt.infra.errors import InputError

log = logging.getLogger(__name__)


class StudySource(Protocol):
    """Studies that can be put through the image networks: given files, or ingested studies and their caches."""

    ids: list[str]
    present: np.ndarray  # [studies, views]

    def reader_outputs(self) -> Outputs: ...

    def writer_inputs(self) -> Iterator[tuple[Tensor, Tensor]]:
        """GLVE's features and their mask, batch by batch."""


class Predictor:
    """It loads and runs only the networks that an answer needs. Threads may share it."""

    def __init__(self, folder: Path, name: str | None = None, device: str = "auto") -> None:
        self.model = StoredModel(folder, device)
        self.name, self.synthetic = name or folder_name(folder), self.model.synthetic
        parts = {GROUNDED: self.model.reader, CONVENTIONAL: self.model.writer_description}
        self.styles = [style for style, part in parts.items() if part]
        self.style, self.input_check = self.styles[0], True

    def with_options(self, style: str | None = None, input_check: bool | None = None) -> "Predictor":
        """The same model, with another style or with the input check on or off."""
        other = copy.copy(self)
        other.style = one_of(style, STYLES, "style") if style else self.style
        other.input_check = self.input_check if input_check is None else input_check
        if other.style not in self.styles:
            lacks = "calibrated reader" if other.style == GROUNDED else "writer"
            raise InputError(f"{self.name} has no {lacks}, so its only style is {self.style}.")
        return other

    def load_networks(self, with_crops: bool = True) -> list[nn.Module]:
        """Load and return the networks that `read_batch` needs, so that a damaged file is refused before any study.

        With `with_crops`, those are all of the model's networks.
        """
        model = self.model
        networks: list[nn.Module] = [model.reader.ensemble.network, model.reader.input_check] if model.reader else []
        if self._runs_glve(with_crops):
            networks.append(model.writer.network)
        if model.format_2_reader:
            networks.append(model.format_2_reader)
        return networks

    def report(
        self, *images: ImageSource, frontal: ImageSource | None = None, lateral: ImageSource | None = None
    ) -> str:
        """The report for a frontal image, a lateral one or both. The view of unnamed images is found out."""
        prediction = self.read_study(_given(images, frontal, lateral), with_crops=False)
        for warning in prediction.warnings:
            log.warning(warning)
        return prediction.report

    def read(
        self, *images: ImageSource, frontal: ImageSource | None = None, lateral: ImageSource | None = None
    ) -> Prediction:
        """The report, each finding's probability and state, and where the model looked."""
        return self.read_study(_given(images, frontal, lateral))

    def read_study(self, given: Sequence[GivenImage], with_crops: bool = True) -> Prediction:
        return self.read_batch([self.prepare(given)], with_crops)[0]

    def prepare(self, given: Sequence[GivenImage]) -> PreparedStudy:
        """Decode and check a study's images. Only these two can refuse a study."""
        [study] = self.check([self.decoder(given)])
        if isinstance(study, InputError):
            raise study
        return study

    @property
    def decoder(self) -> Decoder:
        """It holds no network, so other processes can run it."""
        return partial(prepare_study, sides=self.model.image_sides, any_body_part=not self.input_check)

    def check(self, studies: Sequence[PreparedStudy]) -> Sequence[PreparedStudy | InputError]:
        """Apply the input check to decoded studies."""
        return check_studies(self.model.reader, studies, refuse=self.input_check) if self.model.reader else studies

    @torch.no_grad()
    def read_batch(self, studies: Sequence[PreparedStudy], with_crops: bool) -> list[Prediction]:
        """GLVE's heat maps and crops cost a pass of the writer's CNNs, which the grounded style doesn't need."""
        batch = PreparedBatch(self.model, studies)
        predictions = self.predict(batch)
        views = batch.views(self.model.image_sides[0], self._runs_glve(with_crops))
        return [
            replace(prediction, warnings=study.warnings + prediction.warnings, views=study_views, maps=maps)
            for prediction, study, study_views, maps in zip(predictions, studies, views, batch.maps(), strict=True)
        ]

    @torch.no_grad()
    def predict(self, studies: StudySource) -> list[Prediction]:
        predictions = [
            Prediction(id, self.name, self.style, warnings=self._untested_views_warning(present))
            for id, present in zip(studies.ids, studies.present, strict=True)
        ]
        if self.model.reader:
            outputs = studies.reader_outputs()
            assessments = self.model.reader.description.calibration.assess(outputs.mean_logits, outputs.present)
            predictions = [
                replace(prediction, features=features)
                for prediction, features in zip(_assessed(predictions, assessments), outputs.features, strict=True)
            ]
        if self.style == GROUNDED:
            return [replace(prediction, report=grounded_report(prediction.assessment)) for prediction in predictions]
        written: list[Prediction] = []
        for features, mask in studies.writer_inputs():
            written += self._write(predictions[len(written) : len(written) + len(features)], features, mask)
        return written

    def document(self, prediction: Prediction, sources: Sequence[str]) -> dict[str, Any]:
        """The JSON of `glve predict` and `glve serve`. `sources` names the images that were given."""
        views = [{"view": view.view, "source": sources[view.position], "crop": view.crop} for view in prediction.views]
        return {
            "report": prediction.report,
            "style": prediction.style,
            "findings": prediction.findings,
            "assessment": prediction.assessment,
            "model": prediction.model,
            "synthetic": self.synthetic,
            "views": views,
            "warnings": prediction.warnings,
        }

    def _write(self, predictions: list[Prediction], features: Tensor, mask: Tensor) -> list[Prediction]:
        """Give a batch of predictions their reports in the conventional style."""
        writer, editor = self.model.writer, self.model.editor
        if self.model.format_2_reader:
            assessments, prompts = self.model.format_2_reader.read(features, mask)
            predictions = _assessed(predictions, assessments)
        else:
            prompts = [Prompt.of(prediction.assessment, writer.findings) for prediction in predictions]
        return [
            replace(prediction, report=editor.edit(*draft) if editor else draft.text)
            for prediction, draft in zip(predictions, draft_batch(writer, features, mask, prompts), strict=True)
        ]

    def _runs_glve(self, with_crops: bool) -> bool:
        return self.style == CONVENTIONAL or (with_crops and CONVENTIONAL in self.styles)

    def _untested_views_warning(self, present: np.ndarray) -> list[str]:
        views, tested = list(compress(VIEWS, present)), self.model.tested_views
        given = " and ".join(views)
        if tested is None or given in tested:
            return []
        if used := [view for view in views if view in tested]:
            outcome = f"its findings come from the {used[0]} view alone"
        else:
            outcome = "it states no finding, whatever the study shows"
        return [f"This model was not validated on {given} studies, so {outcome}."]


def _given(images: Sequence[ImageSource], frontal: ImageSource | None, lateral: ImageSource | None) -> list[GivenImage]:
    named = {"frontal": frontal, "lateral": lateral}
    given = [*map(GivenImage, images), *(GivenImage(image, view) for view, image in named.items() if image is not None)]
    check_image_count(len(given))
    return given


def _assessed(predictions: Sequence[Prediction], assessments: Assessments) -> list[Prediction]:
    return [
        replace(prediction, probabilities=probabilities, states=states)
        for prediction, (probabilities, states) in zip(predictions, assessments.by_study(), strict=True)
    ]
