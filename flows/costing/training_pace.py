"""How long a training takes for each example, and how much memory, from a few batches on this machine."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from glve_cedt.components.training.loader import Batch
from glve_cedt.components.training.step import Epoch, OptimiserStep, TrainingJob, mixed_precision
from glve_cedt.infra.settings import LoopSettings

TIMED_AT = (1 / 6, 1 / 2, 5 / 6)  # shares of the training. A reader's images grow, so its pace changes.
LONGEST_STEP = 1.5  # seconds. A slower batch is timed on fewer examples.
WORTH_REPEATS = 0.02  # seconds
COPIES_IN_TRAINING = 4  # of each trained weight: its gradient, and Adam's three moments
WORKING_MEMORY = 1.3  # as a multiple of what the forward pass keeps for the backward pass


@dataclass(frozen=True)
class Footprint:
    """In bytes."""

    weights: int
    trained: int
    example: int  # of activations

    def in_training(self, examples: int) -> int:
        return self.weights + COPIES_IN_TRAINING * self.trained + round(WORKING_MEMORY * examples * self.example)


@dataclass(frozen=True)
class Pace:
    training: float  # seconds for an example
    validation: float  # seconds for a study
    footprint: Footprint


def footprint(job: TrainingJob, settings: LoopSettings) -> Footprint:
    """From what the forward pass keeps of one example and of two, at their largest size."""

    def kept_bytes(examples: Sequence[Any]) -> int:
        kept: dict[int, Tensor] = {}

        def keep(tensor: Tensor) -> None:
            kept[tensor.untyped_storage().data_ptr()] = tensor.detach()

        hooks = torch.autograd.graph.saved_tensors_hooks(keep, lambda _: torch.empty(0))
        with hooks, mixed_precision(job.trained, settings.precision):
            job.loss(_loaded(job, examples, settings.epochs))
        return sum(tensor.untyped_storage().nbytes() for tensor in kept.values())

    parameters, example = list(job.trained.train().parameters()), list(_examples(job)[:1])
    trained = sum(weights.nbytes for weights in parameters if weights.requires_grad)
    return Footprint(
        sum(weights.nbytes for weights in parameters), trained, kept_bytes(2 * example) - kept_bytes(example)
    )


def training_seconds(job: TrainingJob, settings: LoopSettings, most: int) -> float:
    """For one example, in batches of at most `most`. It changes the job's weights."""
    step, examples = OptimiserStep(job, settings, {}), _examples(job)[:most]
    job.trained.train()

    def seconds_for(count: int, epoch: int) -> float:
        if step.device.type == "cpu":
            return seconds(lambda: step([_loaded(job, examples[:count], epoch)], rate=0))
        batch = _loaded(job, examples[:count], epoch)  # beside a GPU, other processes load the batches meanwhile
        return seconds(lambda: step([batch], rate=0).item())

    for_two = seconds_for(2, settings.epochs)
    count = min(len(examples), max(2, int(2 * LONGEST_STEP / for_two))) if step.device.type == "cpu" else len(examples)
    epochs = {1 + int(moment * settings.epochs) for moment in TIMED_AT}
    return statistics.fmean(seconds_for(count, epoch) for epoch in epochs) / count


def seconds(work: Callable[[], object]) -> float:
    """The shorter of two calls after a first, which sets up kernels and memory. The `work` must wait for a GPU."""
    times = []
    for _ in range(3):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
        if len(times) == 2 and not WORTH_REPEATS < times[1] < LONGEST_STEP:
            break
    return min(times[1:])


def _loaded(job: TrainingJob, examples: Sequence[Any], epoch: int) -> Batch:
    device = next(job.trained.parameters()).device
    return {name: value.to(device) for name, value in job.batch_load(examples, epoch)().items()}


def _examples(job: TrainingJob) -> Sequence[Any]:
    return max(job.batches(Epoch(1, 0, np.random.default_rng(0))), key=len)
