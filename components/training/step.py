"""One step of Adam, on one device or in step with others. The host doesn't wait for a GPU in it."""

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from glve_cedt.components.data.loader import Batch
from glve_cedt.components.training.job import TrainingJob
from glve_cedt.components.training.precision import mixed_precision
from glve_cedt.infra.config.settings import LoopSettings


class Step:
    def __init__(self, job: TrainingJob, settings: LoopSettings, moments: dict[str, Tensor]) -> None:
        """`moments` is what an earlier step's `moments()` gave, or empty."""
        self.device, self.clip = next(job.trained.parameters()).device, settings.clip
        self.optimiser = _adam(job.trained, settings)
        self._restore(moments)
        self.processes = distributed.get_world_size() if distributed.is_initialized() else 1
        self.objective: nn.Module = _Objective(job, settings.precision)
        if self.processes > 1:
            self.objective = DistributedDataParallel(self.objective, forward_sync_buffers=False)

    def __call__(self, batch: Batch, rate: float, counts: bool = True) -> Tensor:
        """The batch's mean loss, over all processes. `rate` is a share of the full learning rates.

        A process that a short batch has no example for goes through another's, which `counts` for nothing.
        """
        for group in self.optimiser.param_groups:
            group["lr"] = group["initial_lr"] * rate
        total, number = self.objective(batch)
        sums = torch.stack([total.detach(), number.to(total)]) * counts
        if self.processes > 1:  # the shares differ in their numbers of words, so a mean of their means won't do
            distributed.all_reduce(sums)
        (total * (counts * self.processes) / sums[1]).backward()
        nn.utils.clip_grad_value_(self.objective.parameters(), self.clip)
        self.optimiser.step()
        self.optimiser.zero_grad()
        return sums[0] / sums[1]

    def moments(self) -> dict[str, Tensor]:
        state = self.optimiser.state_dict()["state"]
        return {f"{index}.{name}": value for index, moments in state.items() for name, value in moments.items()}

    def _restore(self, moments: dict[str, Tensor]) -> None:
        state: dict[int, dict[str, Tensor]] = {}
        for key, value in moments.items():
            index, name = key.split(".")
            state.setdefault(int(index), {})[name] = value
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})


class _Objective(nn.Module):
    def __init__(self, job: TrainingJob, precision: str) -> None:
        super().__init__()
        self.trained, self.loss, self.precision = job.trained, job.loss, precision

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        with mixed_precision(next(self.parameters()).device, self.precision):
            return self.loss(batch)


def _adam(model: nn.Module, settings: LoopSettings) -> torch.optim.Adam:
    by_rate: dict[float, list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            rate = settings.extractor_learning_rate if name.startswith("extractor.") else settings.learning_rate
            by_rate.setdefault(rate, []).append(parameter)
    groups = [{"params": parameters, "initial_lr": rate} for rate, parameters in by_rate.items()]
    return torch.optim.Adam(groups, weight_decay=settings.weight_decay, amsgrad=settings.amsgrad, fused=True)
