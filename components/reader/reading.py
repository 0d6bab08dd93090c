"""Running a reader's members on many ingested studies."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from glve_cedt.components.data.images.batches import views_present
from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.ensemble import Ensemble, Outputs
from glve_cedt.components.training.loader import StudyImages
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.steps.folder import Artifact, StepContext
from glve_cedt.infra.storage.files import atomic
from glve_cedt.infra.storage.workspace import Workspace
from glve_cedt.models.glve import Extraction


def read(ensemble: Artifact, studies: Sequence[Study], *, context: StepContext) -> None:
    """The step's output is the members' `Outputs`. It is a step of its own, so that new thresholds run no network."""
    batches = extractions(Ensemble.load(ensemble.folder), studies, context.workspace, choose_device(context.device))
    outputs = Outputs.of(np.array(views_present(studies)), batches)
    with atomic(context.output) as folder:
        folder.mkdir()
        outputs.save(folder)


@torch.no_grad()
def extractions(
    ensemble: Ensemble, studies: Sequence[Study], workspace: Workspace, device: torch.device
) -> Iterator[Extraction]:
    """What GLVE makes of the studies' images, batch by batch."""
    backbone = ensemble.spec.backbone
    images = StudyImages(studies, backbone.resize, backbone.image_size, workspace)
    yield from map(ensemble.network.to(device), images.of(studies, device, description="Reading the studies"))
