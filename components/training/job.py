"""What the training loop asks of pretraining, fine-tuning and the writer's training."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from torch import Tensor, nn

from glve_cedt.components.data.loader import Batch, Loader, Reading


class TrainingJob(Protocol):
    """With several devices it is pickled for each, so it takes its device from its weights."""

    name: str
    trained: nn.Module  # its child `extractor`, if it has one, gets the extractor's learning rate
    loader: Loader

    def batches(self, random: np.random.Generator, epoch: int) -> Sequence[Sequence[Any]]:
        """The examples of each of the epoch's batches."""

    def reading(self, examples: Sequence[Any], epoch: int, /) -> Reading:
        """How a worker makes tensors of a batch's examples, or of one device's share of them."""

    def loss(self, batch: Batch, /) -> tuple[Tensor, Tensor]:
        """The sum of the losses, and their number. It must not wait for a GPU."""

    def validate(self) -> dict[str, float]: ...
