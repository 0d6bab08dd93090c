"""Training on a batch that is too large for the GPU's memory: in pieces, whose gradients are added up."""

import logging
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.training.loader import Batch, BatchLoad, seeded
from glve_cedt.components.training.step import OptimiserStep, TrainingJob

log = logging.getLogger(__name__)


class SplitSteps:
    """Batches are whole until the memory runs out. Each time that it does, their number of pieces is doubled."""

    def __init__(self, job: TrainingJob, step: OptimiserStep) -> None:
        self.job, self.step = job, step
        self.pieces = 1

    def batch_load(self, examples: Sequence[Any], epoch: int, seed: int) -> BatchLoad:
        pieces = in_batches(examples, math.ceil(len(examples) / self.pieces))
        return partial(seeded, partial(_joined, [self.job.batch_load(piece, epoch) for piece in pieces]), seed)

    def __call__(
        self, batch: Batch, examples: Sequence[Any], epoch: int, seed: int, rate: float, weight: int
    ) -> Tensor:
        """`batch` is what `batch_load` gave for the same arguments. The result is as for an OptimiserStep."""
        while True:
            pieces = _apart(batch)
            try:
                return self.step(pieces, rate, weight)
            except torch.OutOfMemoryError:
                if len(pieces) == len(examples):
                    raise
            if self.pieces < 2 * len(pieces):  # or else the batch was loaded ahead, before the last split
                self.pieces = 2 * len(pieces)
                log.info("%s: the GPU's memory is full, so batches are split in %d", self.job.name, self.pieces)
            loaded = self.batch_load(examples, epoch, seed)()
            batch = {name: value.to(self.step.device) for name, value in loaded.items()}


def _joined(loads: Sequence[BatchLoad]) -> Batch:
    """The pieces travel through the loader as one batch, with their numbers in its names."""
    return {f"{number} {name}": value for number, load in enumerate(loads) for name, value in load().items()}


def _apart(batch: Batch) -> list[Batch]:
    pieces: dict[str, Batch] = {}
    for key, value in batch.items():
        number, name = key.split()
        pieces.setdefault(number, {})[name] = value
    return list(pieces.values())
