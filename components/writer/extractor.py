"""Building GLVE from settings."""

import torch

from glve_cedt.infra.config.settings import ExtractorSettings
from glve_cedt.models.backbones import backbone
from glve_cedt.models.glve import Glve


def build_extractor(settings: ExtractorSettings) -> Glve:
    """Build GLVE with random weights."""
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
    """The number of cells in a branch's feature grid for an image of this size, and the width of a cell."""
    _, cells, width = extractor.eval().global_cells(extractor.mean.new_zeros(1, 1, size, size)).shape
    return cells, width


def for_pretraining(settings: ExtractorSettings) -> ExtractorSettings:
    """Pretraining trains both branches, so every variant shares one run of it."""
    return settings.model_copy(update={"branches": "both", "pretrained": True, "concatenate": "sequence"})
