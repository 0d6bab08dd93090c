"""Predictions for ingested studies, as runs, the gate and audits need them. Their pixels come from the cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from glve_cedt.components.data.images.batches import inference_batch, views_present
from glve_cedt.components.data.images.scan import cache_pixels
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import Study
from glve_cedt.components.inference.prediction import Prediction
from glve_cedt.components.inference.prediction_files import write_predictions
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.inference.stored_model import Reader, StoredModel, WriterInput
from glve_cedt.components.reader.ensemble import Outputs
from glve_cedt.components.reader.reading import extractions
from glve_cedt.components.writer.features import FOR_SCORING, LEAST_DECODING_BATCH, Features
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.progress import track
from glve_cedt.infra.steps.folder import Artifact, StepContext
from glve_cedt.infra.storage.workspace import Workspace
from glve_cedt.models.glve import Extraction, join_views

STUDIES_IN_MEMORY = 1024  # with their grids, between reading and writing
WRITING = "Writing reports"

Faults = dict[str, list[str]]  # for each study that has any, what the input check finds in its images


@dataclass
class IngestedStudies:
    model: StoredModel
    studies: Sequence[Study]
    workspace: Workspace
    outputs: Outputs | None = None  # the reader's, if an earlier step has them
    cache_features: bool = False  # worth it where other seeds have the same frozen extractor
    known_faults: Faults | None = None  # if an earlier step has them

    def __post_init__(self) -> None:
        self.ids = [study.id for study in self.studies]
        self.present = np.array(views_present(self.studies))
        self.ages = [study.age for study in self.studies]
        self._features: list[Tensor] = []

    def faults(self) -> list[list[str]]:
        assert self.model.reader
        faults = self.known_faults
        if faults is None:
            faults = _faults(self.model.reader, self.studies, self.workspace)
        return [faults.get(study.id, []) for study in self.studies]

    def reader_outputs(self) -> Outputs:
        return self.outputs or Outputs.of(self.present, self._extractions())

    def writer_inputs(self) -> Iterator[WriterInput]:
        if not self._features:
            cached_as = FOR_SCORING if self.cache_features else None
            yield from Features(self.model.writer, self.studies, self.workspace, cached_as).of(self.studies, WRITING)
            return
        batches = torch.from_numpy(self.present).to(self.model.device).split(LEAST_DECODING_BATCH)
        features = torch.cat(self._features).split([int(present.sum()) for present in batches])
        yield from track(map(join_views, features, batches), WRITING, len(batches))

    def _extractions(self) -> Iterator[Extraction]:
        """It keeps the grids for a writer that attends to the reader's, so that GLVE runs once."""
        assert self.model.reader
        for batch in extractions(self.model.reader.ensemble, self.studies, self.workspace, self.model.device):
            if self.model.shares_glve:
                self._features.append(self.model.writer.layout.sequence(batch.grids))
            yield batch


def read_and_write(
    predictor: Predictor, studies: Sequence[Study], workspace: Workspace, faults: Faults | None = None
) -> list[Prediction]:
    """For studies that no earlier step has read."""
    parts = in_batches(studies, STUDIES_IN_MEMORY)
    sources = (IngestedStudies(predictor.model, part, workspace, known_faults=faults) for part in parts)
    return [prediction for source in sources for prediction in predictor.answer(source)]


def predict(
    model: Artifact,
    studies: Sequence[Study],
    style: str,
    reader_outputs: Artifact | None,
    faults: Faults | None,
    cache_features: bool,
    *,
    context: StepContext,
) -> None:
    """The step's output is the predictions. Without `faults`, the input check is off."""
    predictor = Predictor(model.folder, model.fingerprint, context.device).with_options(style, faults is not None)
    if reader_outputs or cache_features:
        outputs = Outputs.load(reader_outputs.folder) if reader_outputs else None
        source = IngestedStudies(predictor.model, studies, context.workspace, outputs, cache_features, faults)
        predictions = predictor.answer(source)
    else:
        predictions = read_and_write(predictor, studies, context.workspace, faults)
    write_predictions(context.output, predictions)


def check_inputs(stored: Artifact, studies: Sequence[Study], *, context: StepContext) -> Faults:
    return _faults(Reader(stored.folder, choose_device(context.device)), studies, context.workspace)


def _faults(reader: Reader, studies: Sequence[Study], workspace: Workspace) -> Faults:
    images = [(study.id, image) for study in studies for image in study.images if reader.checks(image.view)]
    pixels = cache_pixels((image for _, image in images), reader.input_check.spec.backbone.resize, workspace)
    batches = in_batches(images, inference_batch(reader.device))
    found: dict[str, set[str]] = {}
    for batch in track(batches, description="Checking the images", total=len(batches)):
        judged = reader.input_check.judge([pixels[image.sha256] for _, image in batch])
        for (id, _), faults in zip(batch, judged, strict=True):
            found.setdefault(id, set()).update(faults.found)
    return {id: sorted(names) for id, names in found.items() if names}
