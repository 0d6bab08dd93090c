"""The training loop and early stopping, shared by pretraining, fine-tuning and the writer's training."""

import logging
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from glve_cedt.components.training.checkpoints import Checkpoint, latest_checkpoint, save_checkpoint
from glve_cedt.components.training.precision import mixed_precision
from glve_cedt.infra.config.settings import LoopSettings
from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.progress import time_left, track
from glve_cedt.infra.steps.context import History, OnEpoch
from glve_cedt.infra.storage.tensors import snapshot

log = logging.getLogger(__name__)


class TrainingJob(Protocol):
    name: str
    trained: nn.Module  # its child `extractor`, if it has one, gets the extractor's learning rate

    def batches(self, random: np.random.Generator, epoch: int) -> Sequence[Any]: ...

    def loss(self, batch: Any, /) -> Tensor: ...

    def validate(self) -> dict[str, float]: ...


def validation_rank(figures: dict[str, float], select_by: str) -> tuple[float, float]:
    """Higher is better. The loss settles a tie, as when BLEU-4 is still 0."""
    return (0.0 if select_by == "loss" else round(figures[f"val_{select_by}"], 6), -figures["val_loss"])


def best_epoch(history: History, select_by: str) -> int:
    """Counted from 1."""
    return 1 + max(range(len(history)), key=lambda index: validation_rank(history[index], select_by))


def fit(
    job: TrainingJob,
    settings: LoopSettings,
    seed: int,
    select_by: str,
    checkpoints: Path,
    on_epoch: OnEpoch,
    anneal: bool = False,
) -> History:
    """Train from the last checkpoint, if there is one, and leave `job.trained` with the best epoch's weights.

    With `anneal`, the rates also rise over the first twentieth of all steps, and fall to 0 by the last.
    """
    optimiser = _adam(job.trained, settings)
    history: History = []
    best: dict[str, Tensor] = {}
    if checkpoint := latest_checkpoint(checkpoints):
        history, best = checkpoint.history, checkpoint.best
        job.trained.load_state_dict(checkpoint.weights)
        _restore(optimiser, checkpoint.optimiser)
        log.info("%s: resuming after epoch %d", job.name, len(history))
    del checkpoint

    for epoch in range(len(history) + 1, settings.epochs + 1):
        if history and len(history) - best_epoch(history, select_by) >= settings.patience:
            log.info("%s: stopping early, with no gain in %d epochs", job.name, settings.patience)
            break
        started = time.monotonic()
        figures = {"train_loss": _train_epoch(job, optimiser, settings, seed, epoch, anneal)}
        job.trained.eval()
        with torch.no_grad():
            figures |= job.validate()
        _require_finite(figures["val_loss"], job, epoch)
        history.append(figures | {"seconds": time.monotonic() - started})
        weights = snapshot(job.trained.state_dict())
        if best_epoch(history, select_by) == epoch:
            best = weights
        save_checkpoint(checkpoints, Checkpoint(history, weights, best, _moments(optimiser)))
        shown = ", ".join(f"{name} {value:.4f}" for name, value in figures.items())
        left = time_left(sum(past["seconds"] for past in history), epoch, settings.epochs)
        log.info("%s, epoch %d of %d: %s; at most %s left", job.name, epoch, settings.epochs, shown, left)
        on_epoch(history)

    job.trained.load_state_dict(best)
    job.trained.eval()
    return history


def _train_epoch(
    job: TrainingJob, optimiser: torch.optim.Adam, settings: LoopSettings, seed: int, epoch: int, anneal: bool
) -> float:
    random = np.random.default_rng([seed, epoch])
    torch.manual_seed(int(random.integers(2**63)))
    decayed = settings.decay ** ((epoch - 1) // settings.decay_every)
    job.trained.train()
    batches = job.batches(random, epoch)
    device = next(job.trained.parameters()).device
    total = 0.0
    for step, batch in enumerate(track(batches, f"{job.name}, epoch {epoch}", len(batches))):
        done = (epoch - 1 + (step + 0.5) / len(batches)) / settings.epochs
        for group in optimiser.param_groups:
            group["lr"] = group["initial_lr"] * decayed * (min(20 * done, 1 - done) if anneal else 1)
        optimiser.zero_grad()
        with mixed_precision(device, settings.precision):
            loss = job.loss(batch)
        total += _require_finite(loss.item(), job, epoch)
        loss.backward()
        nn.utils.clip_grad_value_(job.trained.parameters(), settings.clip)
        optimiser.step()
    return total / len(batches)


def _require_finite(loss: float, job: TrainingJob, epoch: int) -> float:
    if not math.isfinite(loss):
        raise GlveError(
            f"{job.name}: the loss became {loss} in epoch {epoch}, so training stopped. Finished steps and earlier "
            "checkpoints are kept. Try a lower learning_rate and extractor_learning_rate."
        )
    return loss


def _adam(model: nn.Module, settings: LoopSettings) -> torch.optim.Adam:
    by_rate: dict[float, list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            rate = settings.extractor_learning_rate if name.startswith("extractor.") else settings.learning_rate
            by_rate.setdefault(rate, []).append(parameter)
    groups = [{"params": parameters, "initial_lr": rate} for rate, parameters in by_rate.items()]
    return torch.optim.Adam(groups, weight_decay=settings.weight_decay, amsgrad=settings.amsgrad, fused=True)


def _moments(optimiser: torch.optim.Adam) -> dict[str, Tensor]:
    state = optimiser.state_dict()["state"]
    return {f"{index}.{name}": value for index, moments in state.items() for name, value in moments.items()}


def _restore(optimiser: torch.optim.Adam, moments: dict[str, Tensor]) -> None:
    state: dict[int, dict[str, Tensor]] = {}
    for key, value in moments.items():
        index, name = key.split(".")
        state.setdefault(int(index), {})[name] = value
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
