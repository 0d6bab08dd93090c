"""The folder that holds everything the pipeline writes."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import write_json

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def current(cls) -> "Workspace":
        return cls(Path(os.environ.get("GLVE_HOME") or ".glve").expanduser().resolve())

    def claim(self) -> None:
        """Mark a new workspace with its format, and refuse one that a later release laid out."""
        mark = self.root / "workspace.json"
        if not mark.exists():
            write_json(mark, {"format_version": FORMAT_VERSION})
        elif json.loads(mark.read_bytes())["format_version"] > FORMAT_VERSION:
            raise InputError(f"The workspace {self.root} was written by a later release of glve-cedt. Upgrade it.")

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
