"""Running a network on a batch that may be too large for the GPU's memory."""

import sys
from collections.abc import Callable, Sequence

import torch
from torch import Tensor


class InPieces:
    """Without gradients, it halves the batch until the pieces fit, and remembers their size."""

    def __init__(self) -> None:
        self.most = sys.maxsize

    def __call__(self, network: Callable[[Tensor], Sequence[Tensor]], images: Tensor) -> Sequence[Tensor]:
        while True:
            try:
                if len(images) <= self.most or torch.is_grad_enabled():
                    return network(images)
                return [torch.cat(pieces) for pieces in zip(*map(network, images.split(self.most)), strict=True)]
            except torch.OutOfMemoryError:
                tried = min(self.most, len(images))
                if tried == 1 or torch.is_grad_enabled():
                    raise
                self.most = (tried + 1) // 2
