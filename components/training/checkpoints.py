"""A checkpoint is a folder: the weights, the best weights so far, the optimiser's state, and `state.json`.

The learning rates and the random state follow from the seed, the epoch and the step, and the patience from the
history, so nothing else is needed to go on exactly as an unbroken run would.
"""

import json
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from torch import Tensor, nn

from glve_cedt.components.training.background import Background
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.steps.context import History, StepContext
from glve_cedt.infra.storage.files import atomic, remove, sha256
from glve_cedt.infra.storage.tensors import read_tensors, snapshot, write_snapshot

FORMAT_VERSION = 2  # 1 was written only between epochs, and lacks the key `epoch_so_far`
KEPT = 2  # the one before the last is the way back from a damaged one
PARTS = ("weights", "best", "optimiser")
MOST_SECONDS_APART = 8 * 60  # which leaves two of ten minutes to write and upload it
LARGE = 500 * 10**6  # bytes
LEAST_SECONDS_APART = 2 * 60  # for a large one, which a GPU would otherwise write all the time

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    history: History = field(default_factory=list)
    best: dict[str, Tensor] = field(default_factory=dict)  # the best epoch's weights
    steps: int = 0  # of the epoch under way, as are the rest
    loss: float = 0.0  # the steps' sum
    seconds: float = 0.0
    waited: float = 0.0  # the seconds in which no batch was ready


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress = Progress()
    weights: dict[str, Tensor] = field(default_factory=dict)
    optimiser: dict[str, Tensor] = field(default_factory=dict)


class Checkpoints(Background):
    """Training stops only for a copy in memory. It is written and uploaded in the background."""

    def __init__(self, context: StepContext, trained: nn.Module, moments: Callable[[], dict[str, Tensor]]) -> None:
        super().__init__()
        self.context, self.trained, self.moments = context, trained, moments
        self._saved_at = time.monotonic()

    def is_due(self) -> bool:
        self.check()
        return time.monotonic() - self._saved_at >= MOST_SECONDS_APART

    def after_epoch(self, progress: Progress, is_last: bool) -> None:
        size = sum(tensor.nbytes for part in (progress.best, progress.best, self.moments()) for tensor in part.values())
        if is_last or size < LARGE or time.monotonic() - self._saved_at >= LEAST_SECONDS_APART:
            self.save(progress)

    def save(self, progress: Progress) -> None:
        self.wait()  # so that there is one copy in memory
        self._saved_at = time.monotonic()
        checkpoint = Checkpoint(progress, snapshot(self.trained.state_dict()), snapshot(self.moments()))
        self.then(partial(save_checkpoint, self.context.checkpoints, checkpoint))
        if self.context.on_checkpoint:
            self.then(self.context.on_checkpoint)


def save_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    """Its name counts the finished epochs, and any steps after them."""
    progress = checkpoint.progress
    with atomic(folder / (f"epoch-{len(progress.history):05}" + f"-{progress.steps:08}" * bool(progress.steps))) as new:
        new.mkdir()
        for part, tensors in zip(PARTS, (checkpoint.weights, progress.best, checkpoint.optimiser), strict=True):
            write_snapshot(new / f"{part}.safetensors", tensors)
        so_far = {name: value for name, value in vars(progress).items() if name not in ("history", "best")}
        state = {"format_version": FORMAT_VERSION, "history": progress.history, "epoch_so_far": so_far}
        (new / "state.json").write_text(json.dumps(state | {"sha256": _checksums(new)}))
    for old in sorted(folder.glob("epoch-*"))[:-KEPT]:
        remove(old)


def latest_checkpoint(folder: Path) -> Checkpoint:
    """An empty one, if there is none."""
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
