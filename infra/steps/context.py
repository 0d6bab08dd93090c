"""What a step's function gets besides its inputs, and what it hands to the steps after it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from glve_cedt.infra.storage.workspace import Workspace

History = list[dict[str, float]]  # each finished epoch's figures
OnEpoch = Callable[[History], None]  # called after each epoch and its checkpoint, beside training


@dataclass(frozen=True)
class StepContext:
    """Where the work is done. None of it is part of the step's identity."""

    workspace: Workspace
    device: str
    output: Path
    checkpoints: Path
    on_epoch: OnEpoch
    on_checkpoint: Callable[[], None] | None = None  # picklable
    devices: int = 1  # that one training is spread over


@dataclass(frozen=True)
class Artifact:
    """A step's output. As an input it counts by its content, wherever the folder lies."""

    folder: Path
    fingerprint: str
