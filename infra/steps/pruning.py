"""Freeing disk space. Only what can be made again goes: never a model, a manifest, a result or MLflow's files."""

import time
from collections.abc import Iterator
from pathlib import Path

from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.steps.folder import RECORD
from glve_cedt.infra.storage import s3
from glve_cedt.infra.storage.files import remove
from glve_cedt.infra.storage.locks import alive
from glve_cedt.infra.storage.workspace import Workspace

DAY = 24 * 60 * 60


def prune(workspace: Workspace, days: float, storage_uri: str | None, dry_run: bool) -> dict[str, int]:
    """Returns the bytes freed, by kind."""
    if not dry_run and alive(workspace, "prefect"):
        raise GlveError(f"A flow is running in {workspace.root}, and may need these files. Prune when it has ended.")
    folders = {"checkpoints": workspace.steps.glob("*/checkpoints"), "caches": workspace.cache.glob("*/*")}
    freed = dict.fromkeys(folders, 0)
    for kind, paths in folders.items():
        for path in list(paths):  # a folder goes whole or not at all: half an unpacked archive would pass for whole
            files = [file.lstat() for file in (path, *path.rglob("*")) if file.is_file()]
            if all(time.time() - max(file.st_mtime, file.st_ctime) >= days * DAY for file in files):
                freed[kind] += sum(file.st_size for file in files)
                if not dry_run:
                    _discard(path)
    if storage_uri:
        freed["checkpoints on S3"] = 0
        for item in _spent_checkpoints(storage_uri):
            freed["checkpoints on S3"] += item.size
            if not dry_run:
                s3.delete(item.uri)
    return freed


def _discard(path: Path) -> None:
    remove(path.rename(path.with_name(f".{path.name}.pruned")))


def _spent_checkpoints(storage_uri: str) -> Iterator[s3.StoredObject]:
    """Those of finished steps. Another worker may be at work on the rest."""
    items = s3.list_objects(f"{storage_uri.rstrip('/')}/steps")
    uris = {item.uri for item in items}
    for item in items:
        step, is_checkpoint, _ = item.uri.rpartition("/checkpoints/")
        if is_checkpoint and f"{step}/{RECORD}" in uris:
            yield item
