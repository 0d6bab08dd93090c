"""A step's folder: what its function gets and hands on, its results for reuse, and pruning them.

Pruning takes only what can be made again: never a model, a manifest or MLflow's files.
"""

import json
import logging
import re
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.storage import s3
from glve_cedt.infra.storage.files import atomic, folder_digest, remove, write_json
from glve_cedt.infra.storage.workspace import Workspace, alive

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


STEP_NAME = r"[a-z]+-[0-9a-f]{16}(-[0-9a-f]{8})?"  # its kind, its inputs and, except in early workspaces, its code
DAY = 24 * 60 * 60
# The caches are listed by name, since GLVE_HOME may be a folder whose `cache` holds other things too.
CACHE_FOLDERS = ("dicom", "features", "models", "paces", "packages", "pixels", "s3", "sketches", "unpacked")
CACHES = [f"{folder}/*" for folder in CACHE_FOLDERS] + ["images-*.sqlite*", "reports-*.sqlite*"]


def check_prunable(workspace: Workspace, dry_run: bool) -> None:
    if not workspace.is_claimed and (workspace.cache.exists() or workspace.steps.exists()):
        raise InputError(f"{workspace.root} is not a workspace, so nothing was deleted. Check GLVE_HOME.")
    if not dry_run and alive(workspace, "prefect"):
        raise GlveError(f"A flow is running in {workspace.root}, and may need these files. Prune when it has ended.")


def prune(
    workspace: Workspace, days: float, storage_uri: str | None, dry_run: bool, in_use: Collection[str] | None = None
) -> dict[str, int]:
    """Delete checkpoints and caches that are at least `days` old, and return the bytes freed, by kind.

    Given the names of the steps `in_use`, it deletes the results of the other steps too.
    """
    check_prunable(workspace, dry_run)
    steps = [path for path in workspace.steps.glob("*") if re.fullmatch(STEP_NAME, path.name)]
    folders = {
        "checkpoints": [checkpoints for step in steps for checkpoints in step.glob("checkpoints")],
        "caches": [path for pattern in CACHES for path in workspace.cache.glob(pattern)],
    }
    if in_use is not None:
        folders["step results"] = [step for step in steps if step.name not in in_use and (step / RECORD).exists()]
    freed = dict.fromkeys(folders, 0)
    for kind, paths in folders.items():
        for path in paths:  # a folder is deleted whole or not at all, as half an unpacked archive would look complete
            files = [file.lstat() for file in (path, *path.rglob("*")) if file.is_file()]
            if all(time.time() - max(file.st_mtime, file.st_ctime) >= days * DAY for file in files):
                freed[kind] += sum(file.st_size for file in files)
                if not dry_run:
                    remove(path.rename(path.with_name(f".{path.name}.pruned")))
    if storage_uri:
        freed |= {f"{kind} on S3": 0 for kind in folders if kind != "caches"}
        for kind, item in _spent_objects(storage_uri, days, in_use):
            freed[f"{kind} on S3"] += item.size
            if not dry_run:
                s3.delete(item.uri)
    return freed


def _spent_objects(
    storage_uri: str, days: float, in_use: Collection[str] | None
) -> Iterator[tuple[str, s3.StoredObject]]:
    """Only of finished steps, since another worker may still need the checkpoints of the others."""
    root = f"{storage_uri.rstrip('/')}/steps"
    by_step: dict[str, dict[str, s3.StoredObject]] = defaultdict(dict)
    for item in s3.list_objects(root):
        step, _, name = item.uri.removeprefix(f"{root}/").partition("/")
        by_step[step][name] = item
    for step, items in by_step.items():
        if not (record := items.pop(RECORD, None)):
            continue
        is_unused = in_use is not None and step not in in_use and time.time() - record.written >= days * DAY
        if is_unused:  # the record goes first, since it says that the output is whole
            yield "step results", record
        for name, item in items.items():
            if name.startswith("checkpoints/"):
                yield "checkpoints", item
            elif is_unused:
                yield "step results", item
