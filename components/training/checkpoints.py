"""A checkpoint is a folder: the weights, the best weights so far, the optimiser's state, and `state.json`.

The learning rates and the random state follow from the seed, the epoch and the step, and the patience from the
history, so nothing else is needed to go on exactly as an unbroken run would.
"""

import json
import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

from torch import Tensor, nn

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.steps.folder import History, StepContext
from glve_cedt.infra.stopping import saving_on_sigterm
from glve_cedt.infra.storage.files import atomic, remove, sha256
from glve_cedt.infra.storage.tensors import read_tensors, snapshot, write_snapshot

FORMAT_VERSION = 2  # 1 was written only between epochs, and lacks the key `epoch_so_far`
KEPT = 2  # if the last checkpoint is damaged, training resumes from the one before
PARTS = ("weights", "best", "optimiser")
MOST_SECONDS_APART = 8 * 60  # with two minutes to write and upload, a crash loses at most ten minutes of training
LARGE = 500 * 10**6  # bytes
LEAST_SECONDS_APART = 2 * 60  # between LARGE checkpoints, which a GPU would otherwise write all the time

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    history: History = field(default_factory=list)
    best: dict[str, Tensor] = field(default_factory=dict)  # the best epoch's weights
    steps: int = 0  # this field and those below describe the epoch under way
    loss: float = 0.0  # summed over the steps
    seconds: float = 0.0
    waited: float = 0.0  # the seconds in which no batch was ready


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress = Progress()
    weights: dict[str, Tensor] = field(default_factory=dict)
    optimiser: dict[str, Tensor] = field(default_factory=dict)


class Checkpoints:
    """Training pauses only for a copy in memory. A background thread writes and uploads it.

    After a failure that thread does nothing more, and the next `is_due`, `save` or exit raises the error.
    On SIGTERM a checkpoint is written as soon as the step under way has ended.
    """

    def __init__(
        self, context: StepContext, trained: nn.Module, moments: Callable[[], dict[str, Tensor]], is_first_process: bool
    ) -> None:
        """Of several processes that train together, only the first writes checkpoints."""
        self.context, self.trained, self.moments, self.is_first_process = context, trained, moments, is_first_process
        self._saved_at = time.monotonic()
        self._thread = ThreadPoolExecutor(1)
        self._last: Future[None] = Future()  # the work that was queued last
        self._last.set_result(None)
        self._weights_lock = threading.RLock()  # its holder knows that no step is changing the weights
        self._unsaved: Callable[[], Progress] | None = None
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        self._exits.enter_context(self._thread)
        if self.is_first_process:
            self._exits.enter_context(saving_on_sigterm(self._save_now))
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._exits.close()
        if not error_type:
            self._last.result()

    @contextmanager
    def step_to(self, progress: Callable[[], Progress]) -> Iterator[None]:
        """Change the weights only inside this block. `progress` is where training then stands."""
        with self._weights_lock:
            self._unsaved = None  # a step that fails leaves nothing worth saving
            yield
            self._unsaved = progress

    def _save_now(self) -> None:
        with self._weights_lock:
            if self._unsaved:
                self.save(self._unsaved())
            self._last.result()
        log.info("Told to stop: the work so far is in a checkpoint. The same command goes on from it.")

    def is_due(self) -> bool:
        if self._last.done():
            self._last.result()
        return time.monotonic() - self._saved_at >= MOST_SECONDS_APART

    def after_epoch(self, progress: Progress, is_last: bool) -> None:
        self._unsaved = lambda: progress
        parts = (progress.best, progress.best, self.moments())  # the current weights are as large as the best
        size = sum(tensor.nbytes for part in parts for tensor in part.values())
        if is_last or size < LARGE or time.monotonic() - self._saved_at >= LEAST_SECONDS_APART:
            self.save(progress)

    def save(self, progress: Progress) -> None:
        with self._weights_lock:
            self._last.result()  # waits for the previous checkpoint, so that only one copy is in memory
            self._saved_at, self._unsaved = time.monotonic(), None
            checkpoint = Checkpoint(progress, snapshot(self.trained.state_dict()), snapshot(self.moments()))
            self.then(partial(save_checkpoint, self.context.checkpoints, checkpoint))
            if self.context.on_checkpoint:
                self.then(self.context.on_checkpoint)

    def then(self, work: Callable[[], object]) -> None:
        """Queues `work` on the background thread."""

        def unless_failed(earlier: Future[None]) -> None:
            earlier.result()
            work()

        with self._weights_lock:  # the context names the flow to log to
            self._last = self._thread.submit(copy_context().run, unless_failed, self._last)


def save_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    """The checkpoint's name counts the finished epochs, and any steps after them."""
    progress = checkpoint.progress
    steps = f"-{progress.steps:08}" if progress.steps else ""
    with atomic(folder / f"epoch-{len(progress.history):05}{steps}") as new:
        new.mkdir()
        for part, tensors in zip(PARTS, (checkpoint.weights, progress.best, checkpoint.optimiser), strict=True):
            write_snapshot(new / f"{part}.safetensors", tensors)
        so_far = {name: value for name, value in vars(progress).items() if name not in ("history", "best")}
        state = {"format_version": FORMAT_VERSION, "history": progress.history, "epoch_so_far": so_far}
        (new / "state.json").write_text(json.dumps(state | {"sha256": _checksums(new)}))
    for old in sorted(folder.glob("epoch-*"))[:-KEPT]:
        remove(old)


def latest_checkpoint(folder: Path) -> Checkpoint:
    """Removes damaged checkpoints on the way. Returns an empty checkpoint if none is left."""
    for path in sorted(folder.glob("epoch-*"), reverse=True):
        try:
            state = json.loads((path / "state.json").read_bytes())
        except (FileNotFoundError, ValueError):
            state = {}
        if state.get("format_version", 0) > FORMAT_VERSION:
            raise InputError(f"{path} was written by a later release of glve-cedt. Upgrade it.")
        if state.get("sha256") == _checksums(path):
            weights, best, optimiser = (read_tensors(path / f"{part}.safetensors") for part in PARTS)
            return Checkpoint(Progress(state["history"], best, **state.get("epoch_so_far", {})), weights, optimiser)
        log.warning("The checkpoint %s is damaged, so training goes on from the one before.", path)
        remove(path)
    return Checkpoint()


def _checksums(path: Path) -> dict[str, str]:
    return {file.name: sha256(file) for file in path.glob("*.safetensors")}
