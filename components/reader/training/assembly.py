"""Joining the trained members into one ensemble."""

from collections.abc import Sequence

from torch import Tensor, nn

from glve_cedt.components.reader.ensemble import Ensemble, EnsembleSpec
from glve_cedt.components.reader.training.starting_point import StartingPoint
from glve_cedt.infra.steps.context import Artifact, StepContext
from glve_cedt.infra.storage.files import atomic
from glve_cedt.infra.storage.tensors import WEIGHTS_FILE, read_tensors


def join_members(
    members: Sequence[Artifact], findings: Sequence[str], start: StartingPoint, *, context: StepContext
) -> None:
    """The step's output is the ensemble. Members that left the backbone frozen share one copy of it."""
    weights = [read_tensors(member.folder / WEIGHTS_FILE) for member in members]
    width, frozen = len(weights[0]["head.scores"]), "extractor.mean" not in weights[0]
    layout = EnsembleSpec(tuple(findings), start.spec, width, frozen, len(members))
    network = layout.build()
    for at, own in enumerate(weights):
        _load(network.heads[at], own, "head")
        if not frozen:
            _load(network.backbones[at], own, "extractor")
    if frozen:
        network.backbones[0] = start.load()
    with atomic(context.output) as folder:
        Ensemble(layout, network).save(folder)


def _load(module: nn.Module, weights: dict[str, Tensor], part: str) -> None:
    module.load_state_dict({name: weights[f"{part}.{name}"] for name in module.state_dict()})
