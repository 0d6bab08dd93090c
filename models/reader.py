"""The reader: a linear classifier of findings on the global CNN's grid, with a threshold for each finding.

Each view is classified alone, so either may be missing.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from glve_cedt.models.dropout import Dropout

DROPOUT = 0.2
VIEW_WEIGHTS = (2.0, 1.0)  # frontal and lateral
VIEW_SETS = ((True, False), (False, True), (True, True))  # frontal alone, lateral alone, both


class FindingHead(nn.Module):
    def __init__(self, width: int, findings: int) -> None:
        super().__init__()
        self.dropout = Dropout(DROPOUT)
        self.weight = nn.Parameter(torch.zeros(findings, 2 * width))
        self.bias = nn.Parameter(torch.zeros(findings))

    def forward(self, cells: Tensor) -> Tensor:
        """[..., cells, width] to logits [..., findings]. A mean sees what is spread out, a maximum what is small."""
        pooled = torch.cat([cells.mean(dim=-2), cells.amax(dim=-2) / 4], dim=-1)
        return F.linear(self.dropout(pooled), self.weight, self.bias)


def across_views(logits: Tensor, present: Tensor) -> Tensor:
    """Each view's logits [B, views, findings] to their weighted mean over the `present` [B, views] ones."""
    weights = (present * torch.linspace(*VIEW_WEIGHTS, 2, device=logits.device)).unsqueeze(2)
    return (logits * weights).sum(dim=1) / weights.sum(dim=1)


class Findings(NamedTuple):
    logits: Tensor  # [B, findings]
    stated: Tensor  # [B, findings]: true where the logit is above its threshold


class Reader(nn.Module):
    thresholds: Tensor  # [view sets, findings]: infinite if never stated, NaN if the views weren't validated

    def __init__(self, width: int, findings: Sequence[str]) -> None:
        super().__init__()
        self.findings = tuple(findings)
        self.head = FindingHead(width, len(findings))
        self.register_buffer("thresholds", torch.full((len(VIEW_SETS), len(findings)), math.inf))

    def forward(self, cells: Tensor, present: Tensor) -> Findings:
        """`cells` is [B, views, cells, width], and `present` [B, views] is true for the views that a study has."""
        used = self.views_used(present)
        logits = across_views(self.head(cells), used)
        return Findings(logits, logits > self.thresholds[_view_set(used)])

    def views_used(self, present: Tensor) -> Tensor:
        """Two views that were never validated together give way to the first that was validated alone."""
        alone = self.is_validated(torch.eye(present.shape[1], dtype=torch.bool, device=present.device))
        falls_back = present.all(dim=1) & ~self.is_validated(present) & alone.any()
        return torch.where(falls_back[:, None], alone & (alone.cumsum(dim=0) == 1), present)

    def is_validated(self, present: Tensor) -> Tensor:
        return ~self.thresholds[_view_set(present), 0].isnan()


def _view_set(present: Tensor) -> Tensor:
    """Indices into VIEW_SETS."""
    return present[:, 0] + 2 * present[:, 1] - 1
