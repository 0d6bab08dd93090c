"""One step of Adam, on one device or in step with others. The host doesn't wait for a GPU in it."""

from functools import partial

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from glve_cedt.components.data.loader import Batch
from glve_cedt.components.training.job import TrainingJob
from glve_cedt.components.training.precision import mixed_precision
from glve_cedt.infra.config.settings import LoopSettings
from glve_cedt.models.cuda_graphs import Graphed, Tensors


class Step:
    def __init__(self, job: TrainingJob, settings: LoopSettings, moments: Tensors) -> None:
        """`moments` is what an earlier step's `moments()` gave, or empty."""
        self.device = next(job.trained.parameters()).device
        if self.device.type == "cuda":  # or cuDNN turns every filter round in every step
            job.trained.to(memory_format=torch.channels_last)
        self.optimiser = _adam(job.trained, settings, moments, self.device)
        self.processes = distributed.get_world_size() if distributed.is_initialized() else 1
        objective: nn.Module = _Objective(job, settings.precision)
        if self.processes > 1:
            objective = DistributedDataParallel(objective, broadcast_buffers=False)
        # Not a method: in a cycle of references, the graphs' memory and the loader's workers would outlive training.
        self.plain = partial(_take, objective, self.optimiser, settings.clip, self.processes)
        self._graphed = Graphed(self.plain)

    def __call__(self, batch: Batch, rate: float, counts: bool = True) -> Tensor:
        """The batch's mean loss, over all processes. `rate` is a share of the full learning rates.

        A process that a short batch has no example for goes through another's, which `counts` for nothing.
        """
        for group in self.optimiser.param_groups:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(group["initial_lr"] * rate)
            else:
                group["lr"] = group["initial_lr"] * rate
        return (self.plain(batch, counts) if self.processes > 1 else self._graphed(batch))["loss"]

    def moments(self) -> Tensors:
        state = self.optimiser.state_dict()["state"]
        return {f"{index}.{name}": value for index, moments in state.items() for name, value in moments.items()}


def _take(
    objective: nn.Module, optimiser: torch.optim.Adam, clip: float, processes: int, batch: Batch, counts: bool = True
) -> Tensors:
    total, number = objective(batch)
    sums = torch.stack([total.detach(), number.to(total)]) * counts
    if processes > 1:  # the shares differ in their numbers of words, so a mean of their means won't do
        distributed.all_reduce(sums)
    (total * (counts * processes) / sums[1]).backward()
    nn.utils.clip_grad_value_(objective.parameters(), clip)
    optimiser.step()
    optimiser.zero_grad()
    return {"loss": sums[0] / sums[1]}


class _Objective(nn.Module):
    def __init__(self, job: TrainingJob, precision: str) -> None:
        super().__init__()
        self.trained, self.loss, self.precision = job.trained, job.loss, precision

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        with mixed_precision(next(self.parameters()).device, self.precision):
            return self.loss(batch)


def _adam(model: nn.Module, settings: LoopSettings, moments: Tensors, device: torch.device) -> torch.optim.Adam:
    by_rate: dict[float, list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            rate = settings.extractor_learning_rate if name.startswith("extractor.") else settings.learning_rate
            by_rate.setdefault(rate, []).append(parameter)
    on_cuda = device.type == "cuda"  # where a graph reads the rate from a tensor
    optimiser = torch.optim.Adam(
        [
            {"params": parameters, "initial_lr": rate, "lr": torch.tensor(rate, device=device) if on_cuda else rate}
            for rate, parameters in by_rate.items()
        ],
        weight_decay=settings.weight_decay,
        amsgrad=settings.amsgrad,
        fused=True,
        capturable=on_cuda,
    )
    parameters = [parameter for group in by_rate.values() for parameter in group]
    for key, value in moments.items():
        index, name = key.split(".")
        parameter = parameters[int(index)]
        # The fused kernel needs each moment in its parameter's memory layout.
        restored = value.to(device) if name == "step" else torch.empty_like(parameter).copy_(value)
        optimiser.state[parameter][name] = restored
    return optimiser
