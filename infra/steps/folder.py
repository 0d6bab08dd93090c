"""Storing one step's results, so that a later run or another worker can take them up."""

import json
import logging
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage import s3
from glve_cedt.infra.storage.files import atomic, folder_digest, write_json

FORMAT_VERSION = 1
RECORD = "step.json"

log = logging.getLogger(__name__)


@dataclass
class StepFolder:
    """A step's record, output and checkpoints: in the workspace and, with a `remote` address, on S3."""

    path: Path
    remote: str | None
    result: Any = None  # as JSON
    output_digest: str = ""  # what later steps depend on
    _writer: str = field(default_factory=lambda: uuid.uuid4().hex[:8])
    _shared: set[Path] = field(default_factory=set)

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
        """Make our copy on S3, if there is one, the same as the local checkpoints. Other machines have their own."""
        if not self.remote:
            return
        ours, local = f"{self.remote}/checkpoints/{self._writer}", set(self.checkpoints.glob("epoch-*"))
        for checkpoint in sorted(local - self._shared):
            s3.upload(checkpoint, f"{ours}/{checkpoint.name}")
        for checkpoint in self._shared - local:
            s3.delete(f"{ours}/{checkpoint.name}/")
        self._shared = local

    def load(self) -> bool:
        """Take up the recorded result, if the step finished and its output is whole."""
        try:
            record = json.loads((self.path / RECORD).read_bytes())
        except (FileNotFoundError, ValueError):
            return False
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.path} was written by a later release of glve-cedt. Upgrade it.")
        if record["output_digest"] != folder_digest(self.output):
            log.warning("The output in %s is damaged, so it will be made again.", self.path)
            return False
        self.result, self.output_digest = record["result"], record["output_digest"]
        return True

    def finish(self, result: Any) -> None:
        record = {"format_version": FORMAT_VERSION, "result": result, "output_digest": folder_digest(self.output)}
        write_json(self.path / RECORD, record)
        self.load()

    def publish(self) -> None:
        """The record goes last: where it is, the output is."""
        if self.remote:
            if self.output.exists():
                s3.upload(self.output, self.output_uri)
            s3.upload(self.path / RECORD, f"{self.remote}/{RECORD}")

    def fetch(self) -> None:
        """Copy a finished step's output from S3, or an unfinished one's checkpoints."""
        if not self.remote:
            return
        names = [item.uri.removeprefix(f"{self.remote}/") for item in s3.list_objects(self.remote)]
        names = [name for name in names if ".." not in Path(name).parts]
        if RECORD not in names:
            self._fetch_checkpoints([PurePosixPath(name) for name in names if name.startswith("checkpoints/")])
            return
        for name in names:
            if not name.startswith("checkpoints/"):
                s3.download(f"{self.remote}/{name}", self.path / name)

    def is_published(self) -> bool:
        return bool(self.remote) and s3.exists(f"{self.remote}/{RECORD}")

    def _fetch_checkpoints(self, files: list[PurePosixPath]) -> None:
        """Those of the machine that has come furthest."""
        furthest = max((file.parent for file in files), key=lambda folder: folder.name, default=None)
        for folder in {file.parent for file in files if furthest and file.parent.parent == furthest.parent}:
            if not (self.checkpoints / folder.name).exists():
                # Its machine may still be at work, and delete it meanwhile.
                with suppress(InputError), atomic(self.checkpoints / folder.name) as partial:
                    for file in (file for file in files if file.parent == folder):
                        s3.download(f"{self.remote}/{file}", partial / file.name)
