"""Dropout that is over twice as fast as PyTorch's on a CPU, where drawing random numbers is slow."""

import torch
from torch import Tensor, nn

LEVELS = 2**16


class Dropout(nn.Dropout):
    """Cuts each 64-bit random number into four. The rate is thereby rounded down to a multiple of 1 / 65,536."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p and x.is_cpu):
            return super().forward(x)
        dropped = int(self.p * LEVELS)
        random = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        kept = random[: x.numel()].view(x.shape) >= dropped - LEVELS // 2
        return (x * kept.view(torch.uint8).to(x.dtype)).mul_(LEVELS / (LEVELS - dropped))
