"""The weights that a network starts from: those that `extractor.weights` names, or a part of a trained one's."""

from collections.abc import Iterable
from pathlib import Path

from torch import Tensor, nn

from glve_cedt.infra.config.settings import ExtractorSettings
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import sha256
from glve_cedt.infra.storage.hub import hub_file
from glve_cedt.infra.storage.tensors import read_tensors
from glve_cedt.models.backbones import Backbone

HUB_WEIGHTS = "model.safetensors"


def starting_weights_id(settings: ExtractorSettings) -> str:
    return settings.weights if settings.weights in ("imagenet", "random") else sha256(Path(settings.weights))


def starting_weights_file(settings: ExtractorSettings) -> Path | None:
    if settings.weights == "imagenet":
        return hub_file(f"timm/{settings.backbone}.a1_in1k", HUB_WEIGHTS, "pass --set extractor.weights=FILE")
    return None if settings.weights == "random" else Path(settings.weights)


def load_starting_weights(backbones: Iterable[Backbone], settings: ExtractorSettings) -> None:
    if not (path := starting_weights_file(settings)):
        return
    weights = {name: value for name, value in read_tensors(path).items() if not name.startswith("fc.")}
    for backbone in backbones:
        try:
            backbone.network.load_state_dict(weights)
        except RuntimeError:
            raise InputError(f"{settings.weights} doesn't hold the weights of timm's {settings.backbone}.") from None


def load_part(module: nn.Module, weights: dict[str, Tensor], part: str) -> None:
    """`weights` are those of a larger network, in which the module is called `part`."""
    module.load_state_dict({name: weights[f"{part}.{name}"] for name in module.state_dict()})
