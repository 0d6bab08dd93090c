"""The whole model: GLVE reads a study's views, and CEDT writes the report."""

import math

import torch
from torch import Tensor, nn

from glve_cedt.models.cedt import Cedt
from glve_cedt.models.glve import Glve
from glve_cedt.models.reader import VIEW_WEIGHTS, FindingHead, across_views

VIEW_SETS = ((True, False), (False, True), (True, True))  # frontal alone, lateral alone, both


class ReportGenerator(nn.Module):
    thresholds: Tensor  # [view sets, findings]: infinite for a finding that is never stated

    def __init__(self, extractor: Glve, transformer: Cedt, findings: int = 0) -> None:
        super().__init__()
        self.extractor = extractor
        self.transformer = transformer
        if findings:
            self.head = FindingHead(extractor.cnn_width, findings)
            self.register_buffer("thresholds", torch.full((len(VIEW_SETS), findings), math.inf))

    def classify(self, features: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Each finding's logit, and whether to state it: both [B, findings]."""
        views = features.unflatten(1, (len(VIEW_WEIGHTS), -1))
        present = mask.unflatten(1, (len(VIEW_WEIGHTS), -1))[:, :, 0]
        logits = across_views(self.head(self.extractor.global_part(views)), present)
        return logits, logits > self.thresholds[present[:, 0] + 2 * present[:, 1] - 1]


def join_views(features: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """Join each study's views along the sequence, and mask the missing ones.

    `present` is [B, views], and `features` [images, cells, width] has a row for each true entry, in order.
    The result is [B, views × cells, width] and its mask.
    """
    joined = features.new_zeros(*present.shape, *features.shape[1:])
    joined[present] = features
    return joined.flatten(1, 2), present.repeat_interleave(features.shape[1], dim=1)
