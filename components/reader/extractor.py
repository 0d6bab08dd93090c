"""Building GLVE from settings, and the weights that it starts from."""

from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor, nn

from glve_cedt.infra.config.settings import ExtractorSettings
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.steps.context import Artifact
from glve_cedt.infra.storage.files import sha256
from glve_cedt.infra.storage.hub import hub_file
from glve_cedt.infra.storage.tensors import read_tensors
from glve_cedt.models.backbones import backbone
from glve_cedt.models.glve import Glve

WEIGHTS_FILE = "weights.safetensors"
IMAGENET_TAG, HUB_WEIGHTS = "a1_in1k", "model.safetensors"


def build_extractor(settings: ExtractorSettings) -> Glve:
    """With random weights."""
    global_cnn = backbone(settings.backbone)
    local_cnn = None
    if settings.branches != "global":
        local_cnn = global_cnn if settings.shared else backbone(settings.backbone)
    return Glve(
        global_cnn,
        local_cnn,
        use_global=settings.branches != "local",
        tau=settings.tau,
        scale_heat_map=settings.scale_heat_map,
        min_crop=settings.min_crop,
        join_channels=settings.concatenate == "channels",
    )


@torch.no_grad()
def grid_shape(extractor: Glve, size: int) -> tuple[int, int]:
    """The cells and the width of what each branch makes of an image."""
    _, cells, width = extractor.eval().global_cells(extractor.mean.new_zeros(1, 1, size, size)).shape
    return cells, width


def for_pretraining(settings: ExtractorSettings) -> ExtractorSettings:
    """Pretraining trains both branches, so every variant shares one run of it."""
    return settings.model_copy(update={"branches": "both", "pretrained": True, "concatenate": "sequence"})


def starting_weights_id(settings: ExtractorSettings) -> str:
    return settings.weights if settings.weights in ("imagenet", "random") else sha256(Path(settings.weights))


def load_starting_weights(extractor: Glve, settings: ExtractorSettings) -> None:
    load_into(filter(None, (extractor.global_cnn, extractor.local_cnn)), settings)


def load_into(cnns: Iterable[nn.Module], settings: ExtractorSettings) -> None:
    """The weights that `extractor.weights` names."""
    if settings.weights == "random":
        return
    weights = _imagenet(settings.backbone) if settings.weights == "imagenet" else read_tensors(Path(settings.weights))
    for cnn in cnns:
        try:
            cnn.load_state_dict({name: value for name, value in weights.items() if not name.startswith("fc.")})
        except RuntimeError:
            raise InputError(f"{settings.weights} doesn't hold the weights of timm's {settings.backbone}.") from None


def load_weights(extractor: Glve, settings: ExtractorSettings, trained: Artifact | None) -> None:
    """From the output of pretraining, or else the starting weights. One branch takes only its part."""
    if not trained:
        load_starting_weights(extractor, settings)
        return
    weights = read_tensors(trained.folder / WEIGHTS_FILE)
    extractor.load_state_dict({name: weights[f"extractor.{name}"] for name in extractor.state_dict()})


def _imagenet(name: str) -> dict[str, Tensor]:
    return read_tensors(hub_file(f"timm/{name}.{IMAGENET_TAG}", HUB_WEIGHTS, "pass --set extractor.weights=FILE"))
