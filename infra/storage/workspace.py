"""The folder that holds everything the pipeline writes."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import write_json

FORMAT_VERSION = 1
MARK = "workspace.json"
FOLDERS = ("manifests", "steps", "cache", "demo", "mlflow", "prefect", "logs", "reports", "running")
KEY_FILE = "patient.key"
KEY_CHECK_FILE = "patient-key.check"  # tells the key that the workspace has used from any other
OTHER_ENTRIES = (MARK, KEY_FILE, KEY_CHECK_FILE, "matplotlib")
PRIVATE = 0o700


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def current(cls) -> "Workspace":
        return cls(Path(os.environ.get("GLVE_HOME") or ".glve").expanduser().resolve())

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
        """A folder that holds other things too, as a home folder does, is not ours to close. Our folders in it are."""
        folders = [getattr(self, name) for name in FOLDERS]
        ours = {*folders, *(self.root / name for name in OTHER_ENTRIES)}
        is_all_ours = ours.issuperset(self.root.iterdir())
        for folder in [self.root] if is_all_ours else folders:
            folder.mkdir(PRIVATE, exist_ok=True)
            if _is_open_to_all(folder) and folder.stat().st_uid == os.getuid():
                folder.chmod(PRIVATE)

    @property
    def manifests(self) -> Path:
        return self.root / "manifests"

    @property
    def steps(self) -> Path:
        """Results and checkpoints, a folder per step identity."""
        return self.root / "steps"

    @property
    def cache(self) -> Path:
        """What can be rebuilt from the sources: unpacked archives, S3 copies, pixels, features."""
        return self.root / "cache"

    @property
    def features(self) -> Path:
        return self.cache / "features"

    @property
    def demo(self) -> Path:
        return self.root / "demo"

    @property
    def mlflow(self) -> Path:
        return self.root / "mlflow"

    @property
    def prefect(self) -> Path:
        return self.root / "prefect"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def reports(self) -> Path:
        """Pages and tables, a folder per MLflow run."""
        return self.root / "reports"

    @property
    def running(self) -> Path:
        """Locks, and markers of work under way."""
        return self.root / "running"


def _is_open_to_all(folder: Path) -> bool:
    """A folder that its owner has opened to a group alone stays so."""
    return bool(folder.stat().st_mode & 0o007)
