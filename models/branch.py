"""One of GLVE's two branches: each member's backbone, and its head, which scores every cell for every finding."""

import math
from collections.abc import Sequence
from itertools import cycle, takewhile
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from glve_cedt.models.backbones import Backbone, as_square
from glve_cedt.models.dropout import Dropout
from glve_cedt.models.splitting import InPieces

DROPOUT = 0.1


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
