"""The GLVE of the paper's variants: it has no finding heads, and is stored with the writer."""

import re
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from glve_cedt.components.reader.backbone import BackboneSpec
from glve_cedt.components.reader.ensemble import Ensemble, EnsembleSpec, LocalSpec
from glve_cedt.infra.config.settings import ExtractorSettings
from glve_cedt.infra.storage.tensors import WEIGHTS_FILE, read_tensors


def build_extractor(settings: ExtractorSettings) -> Ensemble:
    """With random weights. Where only the local branch is used, the global one is frozen."""
    backbone = BackboneSpec.of_cnn(settings.backbone, settings.image_size, settings.resize)
    spec = EnsembleSpec((), backbone, width=0, local=LocalSpec.of(settings))
    network = spec.build()
    network.global_branch.requires_grad_(settings.branches != "local")
    width: int = network.backbones[0].network.num_features  # type: ignore[assignment]
    return Ensemble(replace(spec, width=width), network)


def read_weights(folder: Path) -> dict[str, Tensor]:
    """A writer's or a pretrained extractor's, by today's names.

    Models up to format 4, and extractors of format 1, name each branch's CNN, and normalise the images once for both.
    """
    weights = read_tensors(folder / WEIGHTS_FILE)
    if "extractor.mean" not in weights:
        return weights
    normalisation = {name: weights.pop(f"extractor.{name}") for name in ("mean", "std")}
    renamed = {}
    for name, value in weights.items():
        cnn = re.match(r"(extractor\.\w+)_cnn\.(.+)", name)
        if cnn:
            backbone = f"{cnn[1]}_branch.backbones.0"
            renamed[f"{backbone}.network.{cnn[2]}"] = value
            renamed |= {f"{backbone}.{moment}": values for moment, values in normalisation.items()}
        else:
            renamed[name] = value
    return renamed


def for_pretraining(settings: ExtractorSettings) -> ExtractorSettings:
    """Pretraining trains both branches, so every variant shares one run of it."""
    return settings.model_copy(update={"branches": "both", "pretrained": True, "concatenate": "sequence"})
