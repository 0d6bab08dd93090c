"""GLVE, the Global-Local Visual Extractor (Lee et al., 2022, after AG-CNN).

The global branch sees the whole image, and places a crop. The local branch sees that crop, enlarged. The crop is a
hard choice: no gradient reaches the global branch through it. With finding heads on its branches, GLVE is the reader.
The grids of a study's frontal and lateral view are joined into one sequence for CEDT.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle, takewhile
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from glve_cedt.models.backbones import STRIDE, Backbone, InPieces, as_square
from glve_cedt.models.layers import Dropout

DROPOUT = 0.1

# A map learned from labels alone is surer of its place than it should be. Taken at its word, it pulls the crop away
# from more findings than it brings in.
MAP_TEMPERATURE = 4

OwnRule = Callable[[Tensor, Tensor], Tensor]  # from images [N, 1, H, H] and heat [N, h, w] to boxes [N, 4]


class Evidence(NamedTuple):
    """What a branch makes of its images. The cells and the maps are the means of its members'."""

    cells: Tensor  # [N, cells, width]
    logits: Tensor  # [N, members, findings]
    maps: Tensor  # [N, findings, rows, columns]: each cell's part in the logit


class FindingHead(nn.Module):
    """Each cell gives each finding two scores. Their mean sees what is spread out, and a soft maximum what is small."""

    def __init__(self, width: int, findings: int, frozen_backbone: bool) -> None:
        """A frozen backbone gives all chests nearly the same features, so each of its channels is standardised."""
        super().__init__()
        self.standardise = nn.BatchNorm1d(width, eps=1e-2, affine=False) if frozen_backbone else nn.Identity()
        self.dropout = Dropout(DROPOUT)
        self.scores = nn.Parameter(torch.zeros(width, 2 * findings))
        self.bias = nn.Parameter(torch.zeros(findings))

    def forward(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the logits [N, findings] and the maps."""
        standardised = self.standardise(cells.flatten(0, 1).float()).view(cells.shape)
        diffuse, focal = (self.dropout(standardised) @ self.scores).float().chunk(2, dim=-1)
        logits = self.bias + diffuse.mean(dim=1) + focal.logsumexp(dim=1) - math.log(cells.shape[1])
        return logits, as_square(diffuse + focal)

    @torch.no_grad()
    def take_scores(self, source: "FindingHead", columns: Sequence[int], source_columns: Sequence[int]) -> None:
        """Copy the weights of the findings that `source` has learned."""
        by_finding = self.scores.unflatten(1, (2, -1))
        by_finding[:, :, columns] = source.scores.unflatten(1, (2, -1))[:, :, source_columns]


class Branch(nn.Module):
    """Each member has a backbone of its own, or all share a frozen one. The paper's variants have no heads."""

    backbones: Sequence[Backbone]
    heads: Sequence[FindingHead]

    def __init__(self, backbones: Sequence[nn.Module], heads: Sequence[FindingHead]) -> None:
        super().__init__()
        self.backbones = cast(Sequence[Backbone], nn.ModuleList(backbones))
        self.heads = cast(Sequence[FindingHead], nn.ModuleList(heads))
        self.shared_stages = 0
        self.in_pieces = InPieces()

    def share_equal_stages(self) -> None:
        """The first stages, which no member tuned, then run once for all. That halves the time of five members."""
        if len(self.backbones) > 1:
            by_stage = zip(*(backbone.stages for backbone in self.backbones), strict=True)
            self.shared_stages = len(list(takewhile(_are_equal, by_stage)))

    def forward(self, images: Tensor) -> Evidence:
        grids = self.in_pieces(self._grids, images)
        cells = torch.stack(list(grids)).mean(dim=0) if len(grids) > 1 else grids[0]
        if not self.heads:
            return Evidence(cells, cells.new_zeros(len(cells), 1, 0), as_square(cells[:, :, :0]))
        logits, maps = zip(*(head(grid) for head, grid in zip(self.heads, cycle(grids))), strict=True)
        return Evidence(cells, torch.stack(logits, dim=1), torch.stack(maps).mean(dim=0))

    def _grids(self, images: Tensor) -> list[Tensor]:
        shared, first = self.shared_stages, self.backbones[0]
        if not shared:
            return [backbone(images) for backbone in self.backbones]
        features = first.stages[:shared](first.normalised(images))
        return [backbone.as_cells(backbone.stages[shared:](features)) for backbone in self.backbones]


def _are_equal(modules: Sequence[nn.Module]) -> bool:
    first, *others = (module.state_dict() for module in modules)
    return all(torch.equal(first[name], other[name]) for other in others for name in first)


@dataclass(frozen=True)
class CropRule:
    """`activation` is the paper's rule, and `findings` goes by the finding heads' maps. No gradient passes either.

    Any other name is that of a user's function. It gets the heat of `findings` where there are heads.
    """

    name: str = "findings"
    min_size: float = 0.6  # of the image's side. A crop by `findings` has just this size.
    tau: float = 0.7
    scale_heat_map: bool = True
    code: str = ""  # a hash of a user's function, so that all that depends on the rule is computed again after an edit

    def heat(self, evidence: Evidence) -> Tensor:
        """Returns [N, h, w]."""
        if self.name != "activation" and evidence.maps.shape[1]:
            return finding_heat(evidence.logits.mean(dim=1), evidence.maps)
        return heat_map(as_square(evidence.cells), self.scale_heat_map)

    def boxes(self, heat: Tensor) -> Tensor:
        """Returns [N, 4]: left, top, right and bottom, in fractions of the image."""
        if self.name == "findings":
            return centred_boxes(heat, self.min_size)
        return hot_boxes(heat, self.tau, self.min_size)


def finding_heat(logits: Tensor, maps: Tensor) -> Tensor:
    """The number of findings expected in each cell: each finding's probability, spread over the cells by its map."""
    shares = (maps.detach() / MAP_TEMPERATURE).flatten(2).softmax(dim=2).view_as(maps)
    return (logits.detach().sigmoid()[:, :, None, None] * shares).sum(dim=1)


def centred_boxes(heat: Tensor, size: float) -> Tensor:
    """Returns the square of this size around each map's centre of mass, moved inside the image.

    Where the heat is spread out, the square stays near the middle. The hottest square would go to a corner.
    """
    shares = heat / heat.sum(dim=(1, 2), keepdim=True).clamp_min(1e-30)
    places = (torch.arange(heat.shape[1], device=heat.device) + 0.5) / heat.shape[1]
    centre = torch.stack([shares.sum(dim=1) @ places, shares.sum(dim=2) @ places], dim=1).clamp(size / 2, 1 - size / 2)
    return torch.cat([centre - size / 2, centre + size / 2], dim=1)


def heat_map(grid: Tensor, scale: bool) -> Tensor:
    """Reduces [N, C, h, w] to [N, h, w]. Scaling puts each map between 0 and 1, and makes a flat one all 0."""
    heat = grid.detach().float().abs().amax(dim=1)
    if not scale:
        return heat
    heat = heat - heat.amin(dim=(1, 2), keepdim=True)
    return heat / heat.amax(dim=(1, 2), keepdim=True).clamp_min(1e-12)


def largest_region(mask: Tensor) -> Tensor:
    """Returns each [h, w] mask's largest 4-connected region (the first in a tie), or all cells if it is empty.

    Squaring the adjacency matrix doubles the length of the paths that it covers, so a few products find the cells
    that each cell reaches, for the whole batch and with no trip from a GPU to the CPU.
    """
    height, width = mask.shape[1:]
    cells = torch.arange(height * width, device=mask.device)
    rows, columns = cells // width, cells % width
    touching = (rows[:, None] - rows).abs() + (columns[:, None] - columns).abs() <= 1
    hot = mask.flatten(1)
    reach = (touching & hot.unsqueeze(1) & hot.unsqueeze(2)).float()
    for _ in range(len(cells).bit_length()):
        reach = (reach @ reach).sign()
    region = reach[torch.arange(len(mask), device=mask.device), reach.sum(dim=2).argmax(dim=1)].bool()
    return (region | ~hot.any(dim=1, keepdim=True)).view_as(mask)


def hot_boxes(heat: Tensor, tau: float, min_size: float) -> Tensor:
    """Returns the box around each map's largest region above `tau`, or the whole image where there is none.

    Each side of a box is at least `min_size`.
    """
    region = largest_region(heat > tau)
    spans = region.any(dim=1).float(), region.any(dim=2).float()  # the columns, and the rows, that it takes up
    start = torch.stack([span.argmax(dim=1) / span.shape[1] for span in spans], dim=1)
    stop = start + torch.stack([span.mean(dim=1) for span in spans], dim=1)
    half = (stop - start).clamp_min(min_size) / 2
    centre = ((start + stop) / 2).clamp(half, 1 - half)
    return torch.cat([centre - half, centre + half], dim=1)


def crop(images: Tensor, boxes: Tensor, side: int) -> Tensor:
    """Cuts each box from its square image and resizes it to `side` pixels, for the whole batch at once."""
    from torchvision.ops import roi_align  # the import takes a second, and only the local branch needs it

    owners = torch.arange(len(images), device=images.device).unsqueeze(1)
    regions = torch.cat([owners, images.shape[-1] * boxes], dim=1).to(images)
    return roi_align(images, regions, side, sampling_ratio=1, aligned=True)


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


@dataclass(frozen=True)
class GridLayout:
    """How one image's grids make up its part of the sequence."""

    use_global: bool  # without it, the global branch only places the crop
    join_channels: bool  # or else the grids follow each other
    max_side: int | None  # in cells

    def chosen(self, grids: Sequence[Tensor]) -> list[Tensor]:
        """The grids [N, cells, width] that CEDT attends to, all reduced to one size."""
        used = grids if self.use_global else grids[-1:]
        side = min(math.isqrt(grid.shape[1]) for grid in used)
        return [_reduced(grid, min(side, self.max_side or side)) for grid in used]

    def joined(self, cells: Tensor) -> Tensor:
        """Joins the chosen grids, [N, branches, cells, width], into [N, cells, width]."""
        return cells.transpose(1, 2).flatten(2) if self.join_channels else cells.flatten(1, 2)

    def sequence(self, grids: Sequence[Tensor]) -> Tensor:
        return self.joined(torch.stack(self.chosen(grids), dim=1))


def _reduced(grid: Tensor, side: int) -> Tensor:
    if grid.shape[1] == side**2:
        return grid
    return F.interpolate(as_square(grid), side, mode="bilinear", antialias=True).flatten(2).mT


def join_views(features: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """Joins each study's views along the sequence, and masks the missing ones.

    `present` is [B, views], and `features` [images, cells, width] has a row for each true entry, in order.
    The result is [B, views × cells, width] and its mask.
    """
    rows = (present.flatten().cumsum(dim=0) - 1).clamp_min(0)  # indexing by a mask would wait for a GPU
    by_view = features.index_select(0, rows).unflatten(0, present.shape).masked_fill(~present[:, :, None, None], 0)
    return by_view.flatten(1, 2), cells_present(present, features.shape[1])


def cells_present(present: Tensor, cells: int) -> Tensor:
    """Expands a mask [B, views] to [B, views × cells]."""
    return present.unsqueeze(2).expand(-1, -1, cells).flatten(1)
