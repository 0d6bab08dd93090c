"""Refusing work that the disk has no room for, before it starts."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from rich.filesize import decimal

from glve_cedt.infra.errors import GlveError

WAY_OUT = "Free some space, as `glve prune` does, or set GLVE_HOME to a folder on a larger disk."


def require_space(folder: Path, needs: Mapping[str, int]) -> None:
    """Raise an error unless `needs`, in bytes by purpose, fit on the folder's disk."""
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    free = shutil.disk_usage(existing).free
    if sum(needs.values()) <= free:
        return
    listed = ", ".join(f"{decimal(size)} for {purpose}" for purpose, size in needs.items() if size)
    raise GlveError(f"The disk of {folder} has {decimal(free)} free, which is too little: {listed}. {WAY_OUT}")
