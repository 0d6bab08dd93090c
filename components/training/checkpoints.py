"""A checkpoint is a folder: the weights, the best weights so far, the optimiser's state, and `state.json`.

The learning rates and the random state follow from the seed and the epoch, and the patience from the history, so
nothing else is needed to go on exactly as an unbroken run would.
"""

import json
import logging
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.steps.context import History
from glve_cedt.infra.storage.files import atomic, remove, sha256
from glve_cedt.infra.storage.tensors import read_tensors, write_tensors

FORMAT_VERSION = 1
KEPT = 2  # the one before the last is the way back from a damaged one
PARTS = ("weights", "best", "optimiser")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    history: History
    weights: dict[str, Tensor]
    best: dict[str, Tensor]
    optimiser: dict[str, Tensor]


def save_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    with atomic(folder / f"epoch-{len(checkpoint.history):05}") as partial:
        partial.mkdir()
        for part in PARTS:
            write_tensors(partial / f"{part}.safetensors", getattr(checkpoint, part))
        state = {"format_version": FORMAT_VERSION, "history": checkpoint.history, "sha256": _checksums(partial)}
        (partial / "state.json").write_text(json.dumps(state))
    for old in sorted(folder.glob("epoch-*"))[:-KEPT]:
        remove(old)


def latest_checkpoint(folder: Path) -> Checkpoint | None:
    for path in sorted(folder.glob("epoch-*"), reverse=True):
        try:
            state = json.loads((path / "state.json").read_bytes())
        except (FileNotFoundError, ValueError):
            state = {}
        if state.get("format_version", 0) > FORMAT_VERSION:
            raise InputError(f"{path} was written by a later release of glve-cedt. Upgrade it.")
        if state.get("sha256") == _checksums(path):
            return Checkpoint(state["history"], *(read_tensors(path / f"{part}.safetensors") for part in PARTS))
        log.warning("The checkpoint %s is damaged, so its epoch will be trained again.", path)
        remove(path)
    return None


def _checksums(path: Path) -> dict[str, str]:
    return {file.name: sha256(file) for file in path.glob("*.safetensors")}
