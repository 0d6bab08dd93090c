"""Telling work that is under way from work whose process died: the system frees a dead process's file locks."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from glve_cedt.infra.storage.workspace import Workspace

log = logging.getLogger(__name__)


@contextmanager
def exclusive(workspace: Workspace, name: str) -> Iterator[None]:
    """One process of this workspace at a time."""
    lock = _lock(workspace, name)
    try:
        lock.acquire(timeout=5)
    except Timeout:
        log.info("Waiting for another process of this workspace, which holds the %s lock.", name.partition("-")[0])
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def under_way(workspace: Workspace, kind: str, id: str) -> Iterator[Path]:
    """Yield a marker file. Whoever records the work's end removes it; if nobody does, the work is `abandoned`."""
    with exclusive(workspace, f"{kind}-{id}"):
        marker = workspace.running / kind / id
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
        yield marker


def abandoned(workspace: Workspace, kind: str) -> Iterator[str]:
    """Each id is forgotten once the loop's body has dealt with it."""
    for marker in sorted((workspace.running / kind).glob("*")):
        try:
            with _lock(workspace, f"{kind}-{marker.name}").acquire(blocking=False):
                if marker.exists():
                    yield marker.name
                    marker.unlink()
        except Timeout:
            continue


def alive(workspace: Workspace, kind: str) -> list[Path]:
    """The markers of living processes."""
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
