"""Joining the trained members into one ensemble."""

from collections.abc import Sequence

from torch import Tensor, nn

from glve_cedt.components.reader.ensemble import Ensemble, Layout
from glve_cedt.components.reader.extractor import WEIGHTS_FILE
from glve_cedt.components.reader.starting_point import StartingPoint
from glve_cedt.infra.steps.context import Artifact, StepContext
from glve_cedt.infra.storage.files import atomic
from glve_cedt.infra.storage.tensors import read_tensors
from glve_cedt.models.reader import FindingHead, Members


def join_members(
    members: Sequence[Artifact], findings: Sequence[str], start: StartingPoint, *, context: StepContext
) -> None:
    """The step's output is the ensemble. Members that left the backbone frozen share one copy of it."""
    backbones, heads = [], []
    for member in members:
        weights = read_tensors(member.folder / WEIGHTS_FILE)
        width = len(weights["head.scores"])
        heads.append(FindingHead(width, len(findings)))
        _load(heads[-1], weights, "head")
        if "extractor.mean" in weights:
            backbones.append(start.spec.build())
            _load(backbones[-1], weights, "extractor")
    backbones = backbones or [start.load()]
    layout = Layout(tuple(findings), start.spec, width, len(backbones), len(heads))
    with atomic(context.output) as folder:
        Ensemble(layout, Members(backbones, heads)).save(folder)


def _load(module: nn.Module, weights: dict[str, Tensor], part: str) -> None:
    module.load_state_dict({name: weights[f"{part}.{name}"] for name in module.state_dict()})
