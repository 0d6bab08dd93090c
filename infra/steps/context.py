"""What a step's function gets besides its inputs, and what it hands to the steps after it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from glve_cedt.infra.storage.workspace import Workspace

History = list[dict[str, float]]  # each finished epoch's figures
OnEpoch = Callable[[History], None]  # called after each epoch's checkpoint is written, while training goes on


@dataclass(frozen=True)
class StepContext:
    """Where the work is done. None of it is part of the step's identity."""

    workspace: Workspace
    device: str
    output: Path
    checkpoints: Path
    on_epoch: OnEpoch
    on_checkpoint: Callable[[], None] | None = None  # must be picklable
    devices: int = 1  # how many devices share one training


@dataclass(frozen=True)
class Artifact:
    """A step's output. A later step's identity hashes its fingerprint, and not its folder's path."""

    folder: Path
    fingerprint: str
