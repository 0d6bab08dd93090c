"""The reader of a model of format 2: one linear layer on the grid of the writer's global CNN, with thresholds.

It is never trained. Each view is classified alone, so either may be missing.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

VIEW_WEIGHTS = (2.0, 1.0)  # frontal and lateral
VIEW_SETS = 3  # frontal alone, lateral alone, both


class Findings(NamedTuple):
    logits: Tensor  # [B, findings]
    thresholds: Tensor  # [B, findings]: a finding is stated where its logit is above


class LinearReader(nn.Module):
    thresholds: Tensor  # [view sets, findings]: infinite if never stated, NaN if the views weren't validated

    def __init__(self, width: int, findings: int) -> None:
        super().__init__()
        self.head = nn.Linear(2 * width, findings)
        self.register_buffer("thresholds", torch.full((VIEW_SETS, findings), math.inf))

    def forward(self, cells: Tensor, present: Tensor) -> Findings:
        """`cells` is [B, views, cells, width], and `present` [B, views] is true for the views that a study has."""
        used = self.views_used(present)
        logits = self.head(torch.cat([cells.mean(dim=-2), cells.amax(dim=-2) / 4], dim=-1))
        weights = (used * torch.linspace(*VIEW_WEIGHTS, 2, device=logits.device)).unsqueeze(2)
        return Findings((logits * weights).sum(dim=1) / weights.sum(dim=1), self.thresholds[_view_set(used)])

    def views_used(self, present: Tensor) -> Tensor:
        """Two views that were never validated together give way to the first that was validated alone."""
        alone = self.is_validated(torch.eye(present.shape[1], dtype=torch.bool, device=present.device))
        falls_back = present.all(dim=1) & ~self.is_validated(present) & alone.any()
        return torch.where(falls_back[:, None], alone & (alone.cumsum(dim=0) == 1), present)

    def is_validated(self, present: Tensor) -> Tensor:
        return ~self.thresholds[_view_set(present), 0].isnan()


def _view_set(present: Tensor) -> Tensor:
    return present[:, 0] + 2 * present[:, 1] - 1
