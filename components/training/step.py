"""One training step: the job that supplies its examples and its loss, the update by Adam, and mixed precision.

A step runs on one device or in step with others, and the host never waits for a GPU during it. A batch that is too
large for the GPU's memory is trained in pieces, whose gradients are added up.
"""

import logging
import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.training.loader import Batch, BatchLoad, Loader, seeded
from glve_cedt.infra.settings import LoopSettings
from glve_cedt.models.backbones import Backbone

T = TypeVar("T")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Epoch:
    number: int  # from 1
    seed: int
    random: np.random.Generator
    most: int | None = None  # examples

    def drawn(self, examples: Sequence[T], count: int | None) -> list[T]:
        """The next `count` of the examples, or all. Like cards, none repeats until all have been drawn."""
        if count is None or count >= len(examples):
            return list(examples)
        deal, start = divmod((self.number - 1) * count, len(examples))
        decks = [np.random.default_rng([self.seed, 0, deal + more]).permutation(len(examples)) for more in (0, 1)]
        return [examples[index] for index in np.concatenate(decks)[start : start + count]]

    def shuffled(self, examples: Sequence[T]) -> list[T]:
        return [examples[index] for index in self.random.permutation(len(examples))]


class TrainingJob(Protocol):
    """With several devices, each process gets a pickled copy, so a job must take its device from its weights."""

    name: str
    loader: Loader

    @property
    def trained(self) -> nn.Module:
        """Its `backbones`, if it has any, get the extractor's learning rate."""

    def batches(self, epoch: Epoch, /) -> Sequence[Sequence[Any]]:
        """Returns the examples of each of the epoch's batches."""

    def batch_load(self, examples: Sequence[Any], epoch: int, /) -> BatchLoad:
        """Returns a picklable function that loads a batch's examples, or one device's share of them, as tensors."""

    def loss(self, batch: Batch, /) -> tuple[Tensor, Tensor]:
        """Returns the sum of the losses, and their number. It must not wait for a GPU."""

    def validate(self) -> dict[str, float]: ...


class OptimiserStep:
    def __init__(self, job: TrainingJob, settings: LoopSettings, moments: dict[str, Tensor]) -> None:
        """`moments` is the result of an earlier step's `moments()`, or empty."""
        self.device = next(job.trained.parameters()).device
        self.clip = settings.clip
        self.optimiser = _adam(job.trained, settings)
        state: dict[int, dict[str, Tensor]] = {}
        for key, value in moments.items():
            index, name = key.split(".")
            state.setdefault(int(index), {})[name] = value
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})
        self.processes = distributed.get_world_size() if distributed.is_initialized() else 1
        self.objective: nn.Module = _Objective(job, settings.precision)
        if self.processes > 1:
            self.objective = DistributedDataParallel(self.objective, forward_sync_buffers=False)

    def __call__(self, pieces: Sequence[Batch], rate: float, weight: int = 1) -> Tensor:
        """Returns the mean loss of a batch, which comes in one or more pieces, over all processes.

        `rate` is a factor on the learning rates. With a `weight` of 0, this process adds no loss and no gradient.
        """
        for group in self.optimiser.param_groups:
            group["lr"] = group["initial_lr"] * rate
        self.optimiser.zero_grad()  # a step that ran out of memory may have left some
        sums = torch.zeros(2, device=self.device)
        for piece in pieces:
            is_local = self.processes > 1 and piece is not pieces[-1]
            with self.objective.no_sync() if is_local else nullcontext():  # type: ignore[operator]
                total, number = self.objective(piece)
                (total * (weight * self.processes)).backward()
            sums += torch.stack([total.detach(), number.to(total)]) * weight
        if self.processes > 1:  # the shares differ in their numbers of words, so a mean of their means won't do
            distributed.all_reduce(sums)
        torch._foreach_div_(
            [weights.grad for weights in self.objective.parameters() if weights.grad is not None], sums[1]
        )
        nn.utils.clip_grad_value_(self.objective.parameters(), self.clip)
        self.optimiser.step()
        self.optimiser.zero_grad()
        return sums[0] / sums[1]

    def moments(self) -> dict[str, Tensor]:
        state = self.optimiser.state_dict()["state"]
        return {f"{index}.{name}": value for index, moments in state.items() for name, value in moments.items()}


class _Objective(nn.Module):
    def __init__(self, job: TrainingJob, precision: str) -> None:
        super().__init__()
        self.trained, self.loss, self.precision = job.trained, job.loss, precision

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        with mixed_precision(self.trained, self.precision):
            return self.loss(batch)


def _adam(model: nn.Module, settings: LoopSettings) -> torch.optim.Adam:
    by_rate: dict[float, list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            rate = settings.extractor_learning_rate if ".backbones." in name else settings.learning_rate
            by_rate.setdefault(rate, []).append(parameter)
    groups = [{"params": parameters, "initial_lr": rate} for rate, parameters in by_rate.items()]
    return torch.optim.Adam(groups, weight_decay=settings.weight_decay, amsgrad=settings.amsgrad, fused=True)


def mixed_precision(network: nn.Module, precision: str) -> torch.autocast:
    """Weights stay in float32, and bfloat16 has the same range, so the loss needs no scaling."""
    device = next(network.parameters()).device
    enabled = precision == "bfloat16" or (precision == "auto" and _gains_from_bfloat16(network, device))
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def _gains_from_bfloat16(network: nn.Module, device: torch.device) -> bool:
    if device.type != "cpu":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    if any(isinstance(part, Backbone) and part.is_mobile for part in network.modules()):
        return False
    # Without AMX, Intel's bfloat16 instructions are slower than its float32 ones. AMD's are not.
    cpu = torch.cpu.get_capabilities()
    return bool(cpu.get("amx_bf16") or (cpu.get("avx512_bf16") and cpu["cpu_name"].startswith("AMD")))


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
