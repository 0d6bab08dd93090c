"""The folder that holds everything the pipeline writes."""

import copy
import json
import os
from pathlib import Path

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import write_json

FORMAT_VERSION = 1
MARK = "workspace.json"
FOLDERS = (
    "manifests",
    "steps",
    "cache",
    "demo",
    "mlflow",
    "prefect",
    "logs",
    "reports",
    "running",
    "predictions",
    "inbox",
    "recent",
    "outbox",
)
KEY_FILE = "patient.key"
KEY_CHECK_FILE = "patient-key.check"  # a hash of the key in use, so that a changed key is noticed
OTHER_ENTRIES = (MARK, KEY_FILE, KEY_CHECK_FILE, "matplotlib")
PRIVATE = 0o700


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.manifests = root / "manifests"
        self.steps = root / "steps"  # results and checkpoints, a folder per step identity
        self.cache = root / "cache"  # what can be rebuilt from the sources: unpacked archives, S3 copies, pixels
        self.features = self.cache / "features"
        self.demo = root / "demo"
        self.mlflow = root / "mlflow"
        self.mlflow_database = self.mlflow / "mlflow.db"
        self.mlflow_artifacts = self.mlflow / "artifacts"
        self.prefect = root / "prefect"
        self.logs = root / "logs"
        self.reports = root / "reports"  # pages and tables, a folder per MLflow run
        self.predictions = root / "predictions"  # the prediction log, a folder per model version
        self.inbox = root / "inbox"  # received images, until their study is logged
        self.recent = root / "recent"  # reduced films of the studies that the listener has read lately
        self.outbox = root / "outbox"  # Structured Reports, until they are sent
        self.running = root / "running"  # locks, and markers of work under way

    @classmethod
    def current(cls) -> "Workspace":
        return cls(Path(os.environ.get("GLVE_HOME") or ".glve").expanduser().resolve())

    def for_sketches(self) -> "Workspace":
        """The same workspace, but manifests go to its cache: they only serve to cost a run."""
        other = copy.copy(self)
        other.manifests = self.cache / "sketches"
        return other

    def claim(self) -> None:
        """Mark a new workspace with its format, close it to other users, and refuse one of a later release."""
        self.root.mkdir(PRIVATE, parents=True, exist_ok=True)
        if not self.is_claimed:
            write_json(self.root / MARK, {"format_version": FORMAT_VERSION})
        elif json.loads((self.root / MARK).read_bytes())["format_version"] > FORMAT_VERSION:
            raise InputError(f"The workspace {self.root} was written by a later release of glve-cedt. Upgrade it.")
        if _is_open_to_all(self.root):
            self._close()

    @property
    def is_claimed(self) -> bool:
        return (self.root / MARK).exists()

    def _close(self) -> None:
        """Make the root private. If it holds other things too, as a home folder does, close only our subfolders."""
        holds_other_things = any(entry.name not in FOLDERS + OTHER_ENTRIES for entry in self.root.iterdir())
        folders = [self.root / name for name in FOLDERS] if holds_other_things else [self.root]
        for folder in folders:
            folder.mkdir(PRIVATE, exist_ok=True)
            if _is_open_to_all(folder) and folder.stat().st_uid == os.getuid():
                folder.chmod(PRIVATE)


def _is_open_to_all(folder: Path) -> bool:
    """Check only the permissions of other users, so that an owner can share a workspace with a group."""
    return bool(folder.stat().st_mode & 0o007)
