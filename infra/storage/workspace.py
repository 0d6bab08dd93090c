"""The folder that holds everything the pipeline writes, with its locks and its patient key.

The system frees a dead process's file locks, which tells work that is under way from work whose process died.
The key turns a patient's id into a pseudonym. Without it, nobody can test a guess of the id.
"""

import copy
import hmac
import json
import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import atomic, write_json

FORMAT_VERSION = 1
MARK = "workspace.json"
KEY_FILE = "patient.key"
KEY_CHECK_FILE = "patient-key.check"  # a hash of the key in use, so that a changed key is noticed
OTHER_ENTRIES = (MARK, KEY_FILE, KEY_CHECK_FILE, "matplotlib")
PRIVATE = 0o700

VARIABLE = "GLVE_PATIENT_KEY"
MIN_CHARACTERS = 16
CONSEQUENCE = "Under another key, patients that a model was trained on would count as unseen."

log = logging.getLogger(__name__)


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
        self._folders = [path for path in vars(self).values() if path != root and path.parent == root]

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
        is_all_ours = all(entry in self._folders or entry.name in OTHER_ENTRIES for entry in self.root.iterdir())
        for folder in [self.root] if is_all_ours else self._folders:
            folder.mkdir(PRIVATE, exist_ok=True)
            if _is_open_to_all(folder) and folder.stat().st_uid == os.getuid():
                folder.chmod(PRIVATE)


def _is_open_to_all(folder: Path) -> bool:
    """Check only the permissions of other users, so that an owner can share a workspace with a group."""
    return bool(folder.stat().st_mode & 0o007)


@contextmanager
def exclusive(workspace: Workspace, name: str) -> Iterator[None]:
    """Hold the lock `name`, so that only one process of this workspace runs the block at a time."""
    lock = _lock(workspace, name)
    try:
        held = lock.acquire(timeout=5)
    except Timeout:
        log.info("Waiting for another process of this workspace, which holds the %s lock.", name.partition("-")[0])
        held = lock.acquire()
    with held:
        yield


@contextmanager
def under_way(workspace: Workspace, kind: str, id: str) -> Iterator[Path]:
    """Yield a marker file, which the caller removes once it has recorded the work's end. Else it is `abandoned`."""
    with exclusive(workspace, f"{kind}-{id}"):
        marker = workspace.running / kind / id
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
        yield marker


def abandoned(workspace: Workspace, kind: str) -> Iterator[str]:
    """Yield the ids of markers that no process holds. Each marker is removed after the caller has handled its id."""
    for marker in sorted((workspace.running / kind).glob("*")):
        with suppress(Timeout), _lock(workspace, f"{kind}-{marker.name}").acquire(blocking=False):
            if marker.exists():
                yield marker.name
                marker.unlink()


def alive(workspace: Workspace, kind: str) -> list[Path]:
    """Return the markers that a running process holds."""
    markers = []
    for marker in (workspace.running / kind).glob("*"):
        try:
            with _lock(workspace, f"{kind}-{marker.name}").acquire(blocking=False):
                pass
        except Timeout:
            markers.append(marker)
    return markers


def _lock(workspace: Workspace, name: str) -> FileLock:
    workspace.claim()
    (workspace.running / "locks").mkdir(parents=True, exist_ok=True)
    return FileLock(workspace.running / "locks" / name)


def patient_key(workspace: Workspace) -> bytes:
    """Return the key in the environment, or else the workspace's key, which is created once, on first use."""
    with exclusive(workspace, "patient-key"):
        origin = VARIABLE if os.environ.get(VARIABLE) else workspace.root / KEY_FILE
        text = (os.environ.get(VARIABLE) or _stored_key(workspace)).strip()
        if len(text) < MIN_CHARACTERS:
            raise InputError(f"{origin} is too short for a key. Give at least {MIN_CHARACTERS} random characters.")
        key = text.encode()
        check = workspace.root / KEY_CHECK_FILE
        if not check.exists():
            with atomic(check) as partial:
                partial.write_text(key_check(key))
        if check.read_text() != key_check(key):
            raise InputError(
                f"{origin} is not the key that {workspace.root} has hashed its patients with. {CONSEQUENCE} "
                f"Restore that key, or use a new workspace. To change it all the same, delete {KEY_CHECK_FILE} there."
            )
    return key


def key_check(key: bytes) -> str:
    """Return a hash that is safe to store anywhere: it tells whether two keys are the same, and nothing else."""
    return pseudonym(key, KEY_CHECK_FILE)


def _stored_key(workspace: Workspace) -> str:
    path = workspace.root / KEY_FILE
    if not path.exists():
        if (workspace.root / KEY_CHECK_FILE).exists() or any(workspace.manifests.glob("dicom-*")):
            raise InputError(
                f"{path} is gone, and this workspace has patients that were hashed with a key. {CONSEQUENCE} "
                f"Restore it from your backup, set {VARIABLE} to it, or use a new workspace."
            )
        with atomic(path) as partial:
            partial.touch(0o600)
            partial.write_text(secrets.token_hex(32))
    return path.read_text()


def pseudonym(key: bytes, identifier: str) -> str:
    return hmac.new(key, identifier.encode(errors="surrogateescape"), "sha256").hexdigest()[:24]
