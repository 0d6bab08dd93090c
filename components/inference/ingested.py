"""Predictions for ingested studies, as runs, the gate and audits need them. Their pixels come from the cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from glve_cedt.components.data.images.batches import inference_batch, views_present
from glve_cedt.components.data.images.pixels import cache_pixels
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import Study
from glve_cedt.components.inference.checking import is_checked
from glve_cedt.components.inference.prediction_files import write_predictions
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.inference.stored_model import Reader, StoredModel
from glve_cedt.components.reader.ingested import read_with
from glve_cedt.components.reader.outputs import Outputs
from glve_cedt.components.writer.features import FOR_SCORING, Features
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.progress import track
from glve_cedt.infra.steps.context import Artifact, StepContext
from glve_cedt.infra.storage.workspace import Workspace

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

    def faults(self) -> list[list[str]]:
        assert self.model.reader
        faults = self.known_faults
        if faults is None:
            faults = _faults(self.model.reader, self.studies, self.workspace)
        return [faults.get(study.id, []) for study in self.studies]

    def reader_outputs(self) -> Outputs:
        assert self.model.reader
        return self.outputs or read_with(self.model.reader.ensemble, self.studies, self.workspace, self.model.device)

    def writer_inputs(self) -> Iterator[tuple[Tensor, Tensor]]:
        cached_as = FOR_SCORING if self.cache_features else None
        return Features(self.model.writer, self.studies, self.workspace, cached_as).of(self.studies, "Writing reports")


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
    outputs = Outputs.load(reader_outputs.folder) if reader_outputs else None
    source = IngestedStudies(predictor.model, studies, context.workspace, outputs, cache_features, faults)
    write_predictions(context.output, predictor.predict(source))


def check_inputs(stored: Artifact, studies: Sequence[Study], *, context: StepContext) -> Faults:
    return _faults(Reader(stored.folder, choose_device(context.device)), studies, context.workspace)


def _faults(reader: Reader, studies: Sequence[Study], workspace: Workspace) -> Faults:
    images = [(study.id, image) for study in studies for image in study.images if is_checked(reader, image.view)]
    pixels = cache_pixels((image for _, image in images), reader.input_check.spec.backbone.resize, workspace)
    batches = in_batches(images, inference_batch(reader.device))
    found: dict[str, set[str]] = {}
    for batch in track(batches, "Checking the images", len(batches)):
        judged = reader.input_check.judge([pixels[image.sha256] for _, image in batch])
        for (id, _), faults in zip(batch, judged, strict=True):
            found.setdefault(id, set()).update(faults.found)
    return {id: sorted(names) for id, names in found.items() if names}
