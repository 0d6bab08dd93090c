"""Running a reader's members on many ingested studies."""

from collections.abc import Sequence

import torch

from glve_cedt.components.data.images.pixels import cache_pixels
from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.ensemble import Ensemble
from glve_cedt.components.reader.outputs import Outputs
from glve_cedt.components.training.augmentation import whole_images
from glve_cedt.components.training.loader import Loader
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.steps.context import Artifact, StepContext
from glve_cedt.infra.storage.files import atomic
from glve_cedt.infra.storage.workspace import Workspace


def read(ensemble: Artifact, studies: Sequence[Study], *, context: StepContext) -> None:
    """The step's output is the members' `Outputs`, which no calibration bears on."""
    with atomic(context.output) as folder:
        folder.mkdir()
        read_with(Ensemble.load(ensemble.folder), studies, context.workspace, context.device).save(folder)


@torch.no_grad()
def read_with(ensemble: Ensemble, studies: Sequence[Study], workspace: Workspace, device: str) -> Outputs:
    spec, images, chosen = (
        ensemble.layout.backbone,
        [one for study in studies for one in study.images],
        choose_device(device),
    )
    pixels, hashes = cache_pixels(images, spec.resize, workspace), [image.sha256 for image in images]
    batches = whole_images(pixels, hashes, spec.image_size, Loader(), chosen, "Reading the studies")
    return Outputs.of(studies, map(ensemble.network.to(chosen), batches))
