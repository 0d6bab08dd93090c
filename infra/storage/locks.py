"""Telling work that is under way from work whose process died: the system frees a dead process's file locks."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from glve_cedt.infra.storage.workspace import Workspace

log = logging.getLogger(__name__)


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
