"""A step's folder: what its function gets and hands on, and its results, which a later run or another worker reuses."""

import json
import logging
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage import s3
from glve_cedt.infra.storage.files import atomic, folder_digest, remove, write_json
from glve_cedt.infra.storage.workspace import Workspace

History = list[dict[str, float]]  # each finished epoch's figures
OnEpoch = Callable[[History], None]  # called after each epoch's checkpoint is written, while training goes on

FORMAT_VERSION = 1
RECORD = "step.json"

log = logging.getLogger(__name__)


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


@dataclass
class StepFolder:
    """A step's record, output and checkpoints: in the workspace and, with a `remote` address, on S3."""

    path: Path
    remote: str | None
    result: Any = None  # as JSON
    output_digest: str = ""  # what later steps depend on
    _uploader_id: str = field(default_factory=lambda: uuid.uuid4().hex[:8])
    _uploaded: set[Path] = field(default_factory=set)

    @property
    def output(self) -> Path:
        return self.path / "output"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def output_uri(self) -> str:
        return f"{self.remote}/output" if self.remote else str(self.output)

    def share_checkpoints(self) -> None:
        """Mirror the local checkpoints to S3. Each machine that runs the step has a folder of its own there."""
        if not self.remote:
            return
        mirror = f"{self.remote}/checkpoints/{self._uploader_id}"
        local = set(self.checkpoints.glob("epoch-*"))
        for checkpoint in sorted(local - self._uploaded):
            s3.upload(checkpoint, f"{mirror}/{checkpoint.name}")
        for checkpoint in self._uploaded - local:
            s3.delete(f"{mirror}/{checkpoint.name}/")
        self._uploaded = local

    def load(self) -> bool:
        """Load the recorded result. Return False if the step is unfinished or its output is damaged."""
        try:
            record = json.loads((self.path / RECORD).read_bytes())
        except (FileNotFoundError, ValueError):
            return False
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.path} was written by a later release of glve-cedt. Upgrade it.")
        if record["output_digest"] != folder_digest(self.output):
            log.warning("The output in %s is damaged, so it will be made again.", self.path)
            return False
        self.result = record["result"]
        self.output_digest = record["output_digest"]
        return True

    def finish(self, result: Any) -> None:
        record = {"format_version": FORMAT_VERSION, "result": result, "output_digest": folder_digest(self.output)}
        write_json(self.path / RECORD, record)
        remove(self.checkpoints)  # they are ten times the size of the output, and only an unfinished step needs them
        self.load()

    def publish(self) -> None:
        """Upload the output to S3 and then the record, so that a record there means that the output is complete."""
        if self.remote:
            if self.output.exists():
                s3.upload(self.output, self.output_uri)
            s3.upload(self.path / RECORD, f"{self.remote}/{RECORD}")

    def fetch(self) -> bool:
        """Copy a finished step's output from S3, or an unfinished one's checkpoints. Return whether it then loads."""
        if not self.remote:
            return False
        names = [item.uri.removeprefix(f"{self.remote}/") for item in s3.list_objects(self.remote)]
        names = [name for name in names if ".." not in Path(name).parts]
        if RECORD in names:
            for name in names:
                if not name.startswith("checkpoints/"):
                    s3.download(f"{self.remote}/{name}", self.path / name)
        elif checkpoints := [PurePosixPath(name) for name in names if name.startswith("checkpoints/")]:
            self._fetch_checkpoints(checkpoints)
        return self.load()

    def is_published(self) -> bool:
        return bool(self.remote) and s3.exists(f"{self.remote}/{RECORD}")

    def _fetch_checkpoints(self, files: list[PurePosixPath]) -> None:
        """Download the checkpoints of the machine with the latest epoch. Files are checkpoints/MACHINE/EPOCH/NAME."""
        machine = max(files, key=lambda file: file.parent.name).parent.parent
        for epoch in {file.parent for file in files if file.parent.parent == machine}:
            if not (self.checkpoints / epoch.name).exists():
                # That machine may still be training, and may delete the checkpoint during the download.
                with suppress(InputError), atomic(self.checkpoints / epoch.name) as partial:
                    for file in files:
                        if file.parent == epoch:
                            s3.download(f"{self.remote}/{file}", partial / file.name)
