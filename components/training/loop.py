"""The training loop and early stopping, shared by pretraining, fine-tuning and the writer's training.

On several devices of one machine it runs in a process for each, and only the first logs and reports. They are started
and watched as by `torchrun`, but meet through a file and on loopback: torchrun's store would listen on every interface.
"""

import logging
import math
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from logging.handlers import QueueHandler
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed
from torch.multiprocessing.spawn import ProcessException, start_processes

from glve_cedt.components.training.checkpoints import Checkpoints, Progress, latest_checkpoint
from glve_cedt.components.training.loader import BatchLoad
from glve_cedt.components.training.step import Epoch, OptimiserStep, SplitSteps, TrainingJob
from glve_cedt.infra.devices import check_device_count, choose_device
from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.machine import end_with_parent
from glve_cedt.infra.progress import time_left
from glve_cedt.infra.settings import LoopSettings
from glve_cedt.infra.steps.folder import History, OnEpoch, StepContext
from glve_cedt.infra.stopping import saving_on_sigterm
from glve_cedt.infra.storage.files import PARTIAL
from glve_cedt.infra.storage.tensors import snapshot

ANNEALED_WARM_UP = 0.05
STEPS_BETWEEN_CHECKS = 50  # checking that the loss is finite makes the host wait for a GPU

log = logging.getLogger(__name__)

TIMEOUT = timedelta(hours=6)  # the other processes wait while the first validates
HOW_TO_RESUME = "The same command goes on from the last checkpoint."
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def validation_rank(figures: dict[str, float], select_by: str) -> tuple[float, float]:
    """Higher is better. The loss settles a tie, as when BLEU-4 is still 0."""
    return (0.0 if select_by == "loss" else round(figures[f"val_{select_by}"], 6), -figures["val_loss"])


def best_epoch(history: History, select_by: str) -> int:
    """Epochs are counted from 1."""
    return 1 + max(range(len(history)), key=lambda index: validation_rank(history[index], select_by))


@dataclass(frozen=True)
class TrainingLoop:
    job: TrainingJob
    settings: LoopSettings
    seed: int
    select_by: str = "loss"
    warm_up: float = 0.0  # the share of all steps over which the learning rates rise from 0
    anneal: bool = False  # the learning rates fall to 0 by the last step, after a warm-up of at least ANNEALED_WARM_UP

    def fit(self, context: StepContext) -> History:
        """Trains from the last checkpoint, if there is one, and leaves `job.trained` with the best epoch's weights."""
        if context.devices == 1:
            try:
                progress = self._train(context)
            except torch.OutOfMemoryError as error:
                message = "the GPU's memory is too small even for one example. Choose a smaller network or image_size."
                raise GlveError(f"{self.job.name}: {message}") from error
            except RuntimeError as error:
                if not str(error).startswith("DataLoader worker"):
                    raise
                message = "a process that reads batches died, perhaps short of memory."
                raise GlveError(f"{self.job.name}: {message} {HOW_TO_RESUME}") from error
        else:
            latest_checkpoint(context.checkpoints)  # removes a damaged one, which several processes would race to do
            on_each_device(self._train, context)
            progress = latest_checkpoint(context.checkpoints).progress
        self.job.trained.load_state_dict(progress.best)
        self.job.trained.eval()
        return progress.history

    def _train(self, context: StepContext) -> Progress:
        job = self.job
        checkpoint = latest_checkpoint(context.checkpoints)
        progress = checkpoint.progress
        if checkpoint.weights:
            job.trained.load_state_dict(checkpoint.weights)
            more = f" and {progress.steps} steps" if progress.steps else ""
            log.info("%s: resuming after epoch %d%s", job.name, len(progress.history), more)
        step = OptimiserStep(job, self.settings, checkpoint.optimiser)
        steps = SplitSteps(job, step)
        del checkpoint  # frees its copy of the weights
        with Checkpoints(context, job.trained, step.moments, is_first_process=_rank() == 0) as checkpoints:
            while not self._is_over(progress.history):
                progress = self._validate(self._train_epoch(progress, steps, checkpoints))
                if _rank() == 0:
                    checkpoints.after_epoch(progress, is_last=self._is_over(progress.history))
                    checkpoints.then(partial(self._report, progress.history, context.on_epoch))
        if len(progress.history) < self.settings.epochs:
            log.info("%s: stopping early, with no gain in %d epochs", job.name, self.settings.patience)
        return progress

    def _is_over(self, history: History) -> bool:
        since_best = len(history) - best_epoch(history, self.select_by) if history else 0
        return len(history) >= self.settings.epochs or since_best >= self.settings.patience

    def _schedule(self, done: float) -> float:
        """Returns the factor on the learning rates when the share `done` of all steps is over."""
        warm_up = max(self.warm_up, ANNEALED_WARM_UP) if self.anneal else self.warm_up
        rising = done / warm_up if warm_up else 1.0
        return min(rising, 1 - done if self.anneal else 1.0)

    def _train_epoch(self, start: Progress, steps: SplitSteps, checkpoints: Checkpoints) -> Progress:
        """Trains the rest of an epoch. Each step has its own seeds, so that it is the same after a restart."""
        job, settings, step = self.job, self.settings, steps.step
        rank = _rank()
        epoch = len(start.history) + 1
        started = time.monotonic() - start.seconds
        waited_before = job.loader.waited - start.waited
        random = np.random.default_rng([self.seed, epoch])
        batches = job.batches(Epoch(epoch, self.seed, random, settings.epoch_examples))
        load_seeds, dropout_seeds = random.integers(2**63, size=(rank + 1, 2, len(batches)))[rank].tolist()
        decayed = settings.decay ** ((epoch - 1) // settings.decay_every)
        total = torch.tensor(start.loss, device=step.device)

        def share(index: int) -> Sequence[Any]:
            """If a short batch has no example for this process, it takes the first one, which gets the weight 0."""
            return batches[index][rank :: step.processes] or batches[index][:1]

        def load(index: int) -> BatchLoad:
            return steps.batch_load(share(index), epoch, load_seeds[index])

        def progress(done: int) -> Progress:
            loss = self._finite(total.item(), epoch)
            waited = job.loader.waited - waited_before
            return replace(start, steps=done, loss=loss, seconds=time.monotonic() - started, waited=waited)

        job.trained.train()
        # A GPU is seeded only here: no seed fixes its results exactly.
        torch.manual_seed(dropout_seeds[start.steps % len(batches)])
        remaining = range(start.steps, len(batches))
        loaded = job.loader.tracked(remaining, load, step.device, description=f"{job.name}, epoch {epoch}")
        for index, batch in enumerate(loaded, start.steps):
            torch.default_generator.manual_seed(dropout_seeds[index])
            rate = decayed * self._schedule((epoch - 1 + (index + 0.5) / len(batches)) / settings.epochs)
            with checkpoints.step_to(partial(progress, index + 1)):
                total += steps(batch, share(index), epoch, load_seeds[index], rate, int(rank < len(batches[index])))
            if rank == 0 and checkpoints.is_due() and index + 1 < len(batches):
                checkpoints.save(progress(index + 1))
            elif (index + 1) % STEPS_BETWEEN_CHECKS == 0:
                self._finite(total.item(), epoch)
        return progress(len(batches))

    def _validate(self, trained: Progress) -> Progress:
        started = time.monotonic()
        results: list[dict[str, float]] = [{}]  # in a list, which the broadcast fills for the other processes
        if _rank() == 0:
            self.job.trained.eval()
            with torch.no_grad():
                results = [self.job.validate()]
        if distributed.is_initialized():
            distributed.broadcast_object_list(results)
        self._finite(results[0]["val_loss"], len(trained.history) + 1)
        times = {
            "seconds": trained.seconds + time.monotonic() - started,
            "training_seconds": trained.seconds,
            "waiting_seconds": trained.waited,
        }
        history = [*trained.history, {"train_loss": trained.loss / trained.steps} | results[0] | times]
        is_best = _rank() == 0 and best_epoch(history, self.select_by) == len(history)
        return Progress(history, snapshot(self.job.trained.state_dict()) if is_best else trained.best)

    def _report(self, history: History, on_epoch: OnEpoch) -> None:
        shown = ", ".join(f"{name} {value:.4f}" for name, value in history[-1].items() if not name.endswith("seconds"))
        left = time_left(sum(past["seconds"] for past in history), len(history), self.settings.epochs)
        epoch = f"epoch {len(history)} of {self.settings.epochs}"
        log.info("%s, %s: %s; %s left at this pace", self.job.name, epoch, shown, left)
        on_epoch(history)

    def _finite(self, loss: float, epoch: int) -> float:
        if not math.isfinite(loss):
            raise GlveError(
                f"{self.job.name}: the loss became {loss} in epoch {epoch}, so training stopped. Finished steps and "
                "earlier checkpoints are kept. Try a lower learning_rate and extractor_learning_rate."
            )
        return loss


def _rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def on_each_device(work: Callable[[StepContext], object], context: StepContext) -> None:
    """Each process calls its own copy of `work`, whose tensors are on its device. If one ends early, all do."""
    check_device_count(context.device, context.devices)
    if multiprocessing.current_process().daemon:
        raise InputError("For train.devices, start the Dask workers with DASK_DISTRIBUTED__WORKER__DAEMON=False.")
    messages = multiprocessing.get_context("spawn").SimpleQueue()
    threads = max(1, torch.get_num_threads() // context.devices)
    context.checkpoints.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(PARTIAL, ".", context.checkpoints) as folder:  # the next run clears it, if need be
        torch.save(work, Path(folder, "work"))
        child_context = replace(context, on_epoch=messages.put)
        team = start_processes(_serve, (Path(folder), child_context, messages, threads), context.devices, join=False)
        log.info("Training on %d devices, in the processes %s.", context.devices, ", ".join(map(str, team.pids())))
        logging.getLogger(start_processes.__module__).setLevel(logging.ERROR)
        try:
            with saving_on_sigterm(partial(_stop, team.processes[0])):
                while not team.join(timeout=0.05, grace_period=1):
                    _pass_on(messages, context)
        except ProcessException as error:
            _pass_on(messages, context)
            cause = str(error).strip().splitlines()[-1]
            raise GlveError(f"A training process ended early ({cause}). {HOW_TO_RESUME}") from error
        finally:
            for process in team.processes:
                process.kill()
                process.join()
        _pass_on(messages, context)


def _stop(first: BaseProcess) -> None:
    """The first process writes a checkpoint before it ends."""
    first.terminate()
    wait([first.sentinel])


def _pass_on(messages: "SimpleQueue[Any]", context: StepContext) -> None:
    while not messages.empty():
        message = messages.get()
        if isinstance(message, Exception):
            raise message
        if not isinstance(message, logging.LogRecord):
            context.on_epoch(message)
        elif logging.getLogger(message.name).isEnabledFor(message.levelno):
            logging.getLogger(message.name).handle(message)


class _ToParent(QueueHandler):
    def enqueue(self, record: logging.LogRecord) -> None:
        self.queue.put(record)  # type: ignore[attr-defined]


def _serve(rank: int, folder: Path, context: StepContext, messages: Any, threads: int) -> None:
    end_with_parent()
    if rank:  # the first process needs the others to finish its step
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.environ |= {"GLOO_SOCKET_IFNAME": LOOPBACK, "NCCL_SOCKET_IFNAME": LOOPBACK, "TTY_COMPATIBLE": "0"}
    logger = logging.getLogger("glve_cedt")
    logger.setLevel(logging.INFO)
    logger.handlers = [_ToParent(messages) if rank == 0 else logging.NullHandler()]
    logger.propagate = False
    torch.set_num_threads(threads)
    if context.device != "cpu" and torch.cuda.is_available():
        torch.cuda.set_device(rank)  # first, so that no process takes memory on another's GPU
    on_cuda = choose_device(context.device).type == "cuda"
    work = torch.load(folder / "work", {"cuda:0": f"cuda:{rank}"}, weights_only=False)  # safe: the parent wrote it
    store = distributed.FileStore(str(folder / "store"), context.devices)
    backend = "nccl" if on_cuda else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=context.devices, timeout=TIMEOUT)
    try:
        work(context)
    except (GlveError, OSError) as error:
        messages.put(error)
        raise
    distributed.destroy_process_group()
