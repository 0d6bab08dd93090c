"""Storing one step's results, so that a later run or another worker can take them up."""

import json
import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage import s3
from glve_cedt.infra.storage.files import digest, sha256, write_json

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
        """Make the copy on S3, if there is one, the same as the local checkpoints."""
        if not self.remote:
            return
        local = set(self.checkpoints.glob("epoch-*"))
        for checkpoint in sorted(local - self._shared):
            s3.upload(checkpoint, f"{self.remote}/checkpoints/{checkpoint.name}")
        self._shared = local
        for item in s3.list_objects(f"{self.remote}/checkpoints"):
            if not (self.path / item.uri.removeprefix(f"{self.remote}/")).exists():
                s3.delete(item.uri)

    def load(self) -> bool:
        """Take up the recorded result, if the step finished and its output is whole."""
        try:
            record = json.loads((self.path / RECORD).read_bytes())
        except (FileNotFoundError, ValueError):
            return False
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.path} was written by a later release of glve-cedt. Upgrade it.")
        if record["output_digest"] != self._output_digest():
            log.warning("The output in %s is damaged, so it will be made again.", self.path)
            return False
        self.result, self.output_digest = record["result"], record["output_digest"]
        return True

    def finish(self, result: Any) -> None:
        record = {"format_version": FORMAT_VERSION, "result": result, "output_digest": self._output_digest()}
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
        for name in names:
            if ".." not in Path(name).parts and not (RECORD in names and name.startswith("checkpoints/")):
                s3.download(f"{self.remote}/{name}", self.path / name)

    def _output_digest(self) -> str:
        return digest({path.name: sha256(path) for path in self.output.glob("*")})
