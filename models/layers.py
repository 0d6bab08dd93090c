"""The layers that CEDT and its memory are built from: dropout and multi-head attention.

The dropout is over twice as fast as PyTorch's on a CPU, where drawing random numbers is slow. The attention's keys and
values are projected apart from its queries, so that they can be cached.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LEVELS = 2**16

SPARE_WORDS = 16


class Dropout(nn.Dropout):
    """Cuts each 64-bit random number into four. The rate is thereby rounded down to a multiple of 1 / 65,536."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p and x.is_cpu):
            return super().forward(x)
        dropped = int(self.p * LEVELS)
        random = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        kept = random[: x.numel()].view(x.shape) >= dropped - LEVELS // 2
        return (x * kept.view(torch.uint8).to(x.dtype)).mul_(LEVELS / (LEVELS - dropped))


class KeysValues(NamedTuple):
    keys: Tensor  # [N, heads, length, width / heads]
    values: Tensor

    def with_word(self, word: "KeysValues", position: int) -> "KeysValues":
        """Writes in place, and makes room for several words when full: new memory at every word is slow to get."""
        keys, values = self
        if position == keys.shape[2]:
            keys, values = F.pad(keys, (0, 0, 0, SPARE_WORDS)), F.pad(values, (0, 0, 0, SPARE_WORDS))
        keys[:, :, position], values[:, :, position] = word.keys[:, :, 0], word.values[:, :, 0]
        return KeysValues(keys, values)

    def first(self, length: int) -> "KeysValues":
        return KeysValues(self.keys[:, :, :length], self.values[:, :, :length])

    def rows(self, index: Tensor) -> "KeysValues":
        return KeysValues(self.keys.index_select(0, index), self.values.index_select(0, index))

    def by_head(self) -> "KeysValues":
        """Makes each head's part contiguous in memory, which pays when it is read at every word."""
        return KeysValues(self.keys.contiguous(), self.values.contiguous())


def unfused_attention(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, dropout: float, causal: bool
) -> Tensor:
    """Computes the same as `scaled_dot_product_attention`, with two products and a softmax."""
    scores = queries * queries.shape[3] ** -0.5 @ keys.transpose(2, 3)
    if causal:
        mask = torch.ones(scores.shape[2:], dtype=torch.bool, device=scores.device).tril()
    if mask is not None:
        scores += mask.to(scores.dtype).log()
    return F.dropout(scores.softmax(dim=3), dropout) @ values


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = dropout
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)

    def project(self, source: Tensor) -> KeysValues:
        return KeysValues(self._split(self.key(source)), self._split(self.value(source)))

    def forward(self, x: Tensor, source: KeysValues, mask: Tensor | None = None, causal: bool = False) -> Tensor:
        """`x` is [N, length, width]. `mask` is [N, 1, 1, source length], true where attention is allowed."""
        queries = self._split(self.query(x))
        dropout = self.dropout if self.training else 0.0
        # A CPU's fused kernel is the quicker one in float32, and three times the slower in bfloat16.
        attend = unfused_attention if x.is_cpu and queries.dtype == torch.bfloat16 else F.scaled_dot_product_attention
        attended = attend(queries, source.keys, source.values, mask, dropout, causal)
        return self.out(attended.transpose(1, 2).flatten(2))

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (self.heads, -1)).transpose(1, 2)
