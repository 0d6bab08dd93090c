"""GLVE's grids of a study's frontal and lateral view, as one sequence for CEDT."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from glve_cedt.models.backbones import as_square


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
