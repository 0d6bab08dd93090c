"""Running a reader's members on many ingested studies."""

from collections.abc import Sequence

import numpy as np
import torch

from glve_cedt.components.data.images.batches import views_present
from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.ensemble import Ensemble
from glve_cedt.components.reader.outputs import Outputs
from glve_cedt.components.training.images import StudyImages
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.steps.context import Artifact, StepContext
from glve_cedt.infra.storage.files import atomic
from glve_cedt.infra.storage.workspace import Workspace


def read(ensemble: Artifact, studies: Sequence[Study], *, context: StepContext) -> None:
    """The step's output is the members' `Outputs`. It is a step of its own, so that new thresholds run no network."""
    outputs = read_with(Ensemble.load(ensemble.folder), studies, context.workspace, choose_device(context.device))
    with atomic(context.output) as folder:
        folder.mkdir()
        outputs.save(folder)


@torch.no_grad()
def read_with(ensemble: Ensemble, studies: Sequence[Study], workspace: Workspace, device: torch.device) -> Outputs:
    backbone = ensemble.spec.backbone
    images = StudyImages(studies, backbone.resize, backbone.image_size, workspace)
    batches = images.of(studies, device, "Reading the studies")
    return Outputs.of(np.array(views_present(studies)), map(ensemble.network.to(device), batches))
