"""Steps that run once. A step's folder is named by a hash of all that it depends on.

A finished step is reused, an interrupted one finds its checkpoints, and with an S3 prefix any worker can do either.
"""

import json
import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.steps.provenance import source_digest
from glve_cedt.infra.storage import s3
from glve_cedt.infra.storage.files import PARTIAL, digest, remove, sha256, write_json
from glve_cedt.infra.storage.locks import exclusive
from glve_cedt.infra.storage.workspace import Workspace

FORMAT_VERSION = 1
STEPS = ("pretrain", "finetune", "train", "generate", "score")
RECORD = "step.json"

log = logging.getLogger(__name__)


@dataclass
class Step:
    folder: Path
    remote: str | None
    result: Any = None
    output_digest: str = ""  # what later steps depend on
    reused: bool = False
    _shared: set[Path] = field(default_factory=set)

    @property
    def output(self) -> Path:
        return self.folder / "output"

    @property
    def checkpoints(self) -> Path:
        return self.folder / "checkpoints"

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
            if not (self.folder / item.uri.removeprefix(f"{self.remote}/")).exists():
                s3.delete(item.uri)

    def load(self) -> bool:
        """Take up the recorded result, if the step finished and its output is whole."""
        try:
            record = json.loads((self.folder / RECORD).read_bytes())
        except (FileNotFoundError, ValueError):
            return False
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.folder} was written by a later release of glve-cedt. Upgrade it.")
        if record["output_digest"] != self._output_digest():
            log.warning("The output in %s is damaged, so it will be made again.", self.folder)
            return False
        self.result, self.output_digest = record["result"], record["output_digest"]
        return True

    def finish(self, result: Any) -> None:
        record = {"format_version": FORMAT_VERSION, "result": result, "output_digest": self._output_digest()}
        write_json(self.folder / RECORD, record)
        self.load()

    def publish(self) -> None:
        """The record goes last: where it is, the output is."""
        if self.remote:
            if self.output.exists():
                s3.upload(self.output, self.output_uri)
            s3.upload(self.folder / RECORD, f"{self.remote}/{RECORD}")

    def fetch(self) -> None:
        """Copy a finished step's output from S3, or an unfinished one's checkpoints."""
        if not self.remote:
            return
        names = [item.uri.removeprefix(f"{self.remote}/") for item in s3.list_objects(self.remote)]
        for name in names:
            if ".." not in Path(name).parts and not (RECORD in names and name.startswith("checkpoints/")):
                s3.download(f"{self.remote}/{name}", self.folder / name)

    def _output_digest(self) -> str:
        return digest({path.name: sha256(path) for path in self.output.glob("*")})


class Steps:
    def __init__(self, workspace: Workspace, storage_uri: str | None, fresh: Collection[str] = ()) -> None:
        self.workspace = workspace
        self.storage_uri = storage_uri and storage_uri.rstrip("/")
        self.fresh = fresh
        self.delegated: Collection[str] = ()  # the kinds that other processes finish first, with the same `fresh`
        self._refreshed: set[str] = set()

    def run(self, kind: str, module: str, depends_on: Collection[Any], compute: Callable[[Step], Any]) -> Step:
        """`module` is the code that the step runs. `compute` may write to `step.output`, and returns JSON."""
        name = f"{kind}-{digest(source_digest(module), *depends_on)}"
        step = Step(self.workspace.steps / name, self.storage_uri and f"{self.storage_uri}/steps/{name}")
        with exclusive(self.workspace, name):
            if kind in self.fresh and name not in self._refreshed:
                self._refreshed.add(name)
                if step.remote or kind not in self.delegated:
                    remove(step.folder)
                if step.remote and kind not in self.delegated:
                    s3.delete(f"{step.remote}/")
            step.reused = step.load()
            if not step.reused and step.remote:
                step.fetch()
                step.reused = step.load()
            if not step.reused:
                for leftover in list(step.folder.rglob(f".*{PARTIAL}")):
                    remove(leftover)
                step.finish(compute(step))
            elif kind not in self.delegated:
                log.info("Reusing the finished step %s.", name)
            if step.remote and not (step.reused and s3.exists(f"{step.remote}/{RECORD}")):
                step.publish()
        return step

    def share(self, *files: Path) -> str:
        """Copy files of the workspace to S3, if it is in use. Returns where any worker finds the last of them."""
        if not self.storage_uri:
            return str(files[-1])
        for path in files:
            uri = f"{self.storage_uri}/{path.relative_to(self.workspace.root).as_posix()}"
            if not s3.exists(uri):
                s3.upload(path, uri)
        return uri
