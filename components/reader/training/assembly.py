"""The steps from trained members to a stored reader: joining them, and adding their calibration and input check."""

from collections.abc import Sequence

from torch import Tensor, nn

from glve_cedt.components.reader.description import ReaderDescription
from glve_cedt.components.reader.ensemble import Ensemble, EnsembleSpec
from glve_cedt.components.reader.training.starting_point import StartingPoint
from glve_cedt.infra.steps.context import Artifact, StepContext
from glve_cedt.infra.storage.files import atomic, copy_folder
from glve_cedt.infra.storage.tensors import WEIGHTS_FILE, read_tensors


def join_members(
    members: Sequence[Artifact], findings: Sequence[str], start: StartingPoint, *, context: StepContext
) -> None:
    """The step's output is the ensemble. Members that left the backbone frozen share one copy of it."""
    weights = [read_tensors(member.folder / WEIGHTS_FILE) for member in members]
    frozen = "extractor.mean" not in weights[0]
    spec = EnsembleSpec(tuple(findings), start.spec, len(weights[0]["head.scores"]), frozen, len(members))
    network = spec.build()
    for member, member_weights in enumerate(weights):
        _load(network.heads[member], member_weights, "head")
        if not frozen:
            _load(network.backbones[member], member_weights, "extractor")
    if frozen:
        network.backbones[0] = start.load()
    with atomic(context.output) as folder:
        Ensemble(spec, network).save(folder)


def assemble_reader(
    ensemble: Artifact, check: Artifact, description: ReaderDescription, *, context: StepContext
) -> None:
    """The step's output is the reader."""
    with atomic(context.output) as folder:
        for part in (ensemble, check):
            copy_folder(part.folder, folder)
        description.save(folder)


def _load(module: nn.Module, weights: dict[str, Tensor], part: str) -> None:
    module.load_state_dict({name: weights[f"{part}.{name}"] for name in module.state_dict()})
