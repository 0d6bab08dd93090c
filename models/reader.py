"""A linear classifier of findings on the global CNN's grid. Each view is judged alone, so either may be missing."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from glve_cedt.models.dropout import Dropout

DROPOUT = 0.2
VIEW_WEIGHTS = (2.0, 1.0)  # frontal and lateral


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
    weights = (present * logits.new_tensor(VIEW_WEIGHTS)).unsqueeze(2)
    return (logits * weights).sum(dim=1) / weights.sum(dim=1)
