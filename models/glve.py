"""GLVE, the Global-Local Visual Extractor (Lee et al., 2022, after AG-CNN).

The global branch sees the whole image, and places a crop. The local branch sees that crop, enlarged. The crop is a
hard choice: no gradient reaches the global branch through it. With finding heads on its branches, GLVE is the reader.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from glve_cedt.models.backbones import STRIDE, Backbone
from glve_cedt.models.branch import Branch
from glve_cedt.models.crops import CropRule, OwnRule, crop


class Extraction(NamedTuple):
    grids: list[Tensor]  # [N, cells, width] from each branch, the global one first
    logits: Tensor  # [N, branches, members, findings]
    maps: Tensor  # [N, findings, h, w], of the global branch
    heat: Tensor  # [N, h, w], which places the crop
    boxes: Tensor | None  # [N, 4], where there is a local branch

    @property
    def fused_logits(self) -> Tensor:
        """[N, members, findings]: the mean of the branches."""
        return self.logits.mean(dim=1)


class Glve(nn.Module):
    """Without a local branch this is R2Gen's plain extractor. An ensemble's members share one crop."""

    def __init__(
        self,
        global_branch: Branch,
        local_branch: Branch | None,
        rule: CropRule,
        local_scale: float,
        own_rule: OwnRule | None = None,
    ) -> None:
        """`local_scale` is the side of the local branch's input, as a share of the global branch's."""
        super().__init__()
        self.global_branch = global_branch
        self.local_branch = local_branch
        self.rule = rule
        self.own_rule = own_rule
        self.local_scale = local_scale

    @property
    def branches(self) -> list[Branch]:
        return [self.global_branch, self.local_branch] if self.local_branch else [self.global_branch]

    @property
    def backbones(self) -> list[Backbone]:
        return [backbone for branch in self.branches for backbone in branch.backbones]

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, images: Tensor) -> Extraction:
        """`images` is [N, 1, H, H], from 0 to 1."""
        whole = self.global_branch(images)
        heat = self.rule.heat(whole)
        if not self.local_branch:
            return Extraction([whole.cells], whole.logits.unsqueeze(1), whole.maps, heat, None)
        with torch.autocast(images.device.type, enabled=False):  # bfloat16 can't tell neighbouring pixels apart
            boxes = self.place_crop(images, heat)
            crops = crop(images, boxes, self._local_side(images.shape[-1]))
        local = self.local_branch(crops)
        logits = torch.stack([whole.logits, local.logits], dim=1)
        return Extraction([whole.cells, local.cells], logits, whole.maps, heat, boxes)

    @torch.no_grad()
    def place_crop(self, images: Tensor, heat: Tensor) -> Tensor:
        if self.own_rule:
            return self.own_rule(images, heat.float()).to(images.device, torch.float32).clamp(0, 1)
        return self.rule.boxes(heat)

    def _local_side(self, side: int) -> int:
        if self.local_scale == 1:
            return side
        return STRIDE * max(2, round(side * self.local_scale / STRIDE))


class GlveClassifier(nn.Module):
    """The paper's pretraining model: one linear layer on both branches' pooled outputs."""

    def __init__(self, extractor: Glve, width: int, labels: int) -> None:
        super().__init__()
        self.extractor = extractor
        self.head = nn.Linear(width * len(extractor.branches), labels)

    def forward(self, images: Tensor) -> Extraction:
        extraction = self.extractor(images)
        pooled = torch.cat([grid.mean(dim=1) for grid in extraction.grids], dim=1)
        return extraction._replace(logits=self.head(pooled)[:, None, None])
