"""Freeing disk space. Only what can be made again goes: never a model, a manifest, a result or MLflow's files."""

import time
from collections.abc import Iterator

from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.steps.folder import RECORD
from glve_cedt.infra.steps.runner import STEPS
from glve_cedt.infra.storage import s3
from glve_cedt.infra.storage.files import remove
from glve_cedt.infra.storage.locks import alive
from glve_cedt.infra.storage.workspace import Workspace

DAY = 24 * 60 * 60
# The caches are listed by name, since GLVE_HOME may be a folder whose `cache` holds other things too.
CACHE_FOLDERS = ("dicom", "features", "models", "packages", "pixels", "s3", "unpacked")
CACHES = [f"{folder}/*" for folder in CACHE_FOLDERS] + ["images-*.sqlite*", "reports-*.sqlite*"]


def prune(workspace: Workspace, days: float, storage_uri: str | None, dry_run: bool) -> dict[str, int]:
    """Delete checkpoints and caches that are at least `days` old, and return the bytes freed, by kind."""
    if not workspace.is_claimed and (workspace.cache.exists() or workspace.steps.exists()):
        raise InputError(f"{workspace.root} is not a workspace, so nothing was deleted. Check GLVE_HOME.")
    if not dry_run and alive(workspace, "prefect"):
        raise GlveError(f"A flow is running in {workspace.root}, and may need these files. Prune when it has ended.")
    folders = {
        "checkpoints": [path for kind in STEPS for path in workspace.steps.glob(f"{kind}-*/checkpoints")],
        "caches": [path for pattern in CACHES for path in workspace.cache.glob(pattern)],
    }
    freed = dict.fromkeys(folders, 0)
    for kind, paths in folders.items():
        for path in paths:  # a folder is deleted whole or not at all, as half an unpacked archive would look complete
            files = [file.lstat() for file in (path, *path.rglob("*")) if file.is_file()]
            if all(time.time() - max(file.st_mtime, file.st_ctime) >= days * DAY for file in files):
                freed[kind] += sum(file.st_size for file in files)
                if not dry_run:
                    remove(path.rename(path.with_name(f".{path.name}.pruned")))
    if storage_uri:
        freed["checkpoints on S3"] = 0
        for item in _spent_checkpoints(storage_uri):
            freed["checkpoints on S3"] += item.size
            if not dry_run:
                s3.delete(item.uri)
    return freed


def _spent_checkpoints(storage_uri: str) -> Iterator[s3.StoredObject]:
    """Yield the checkpoint files of finished steps. Another worker may still need those of unfinished steps."""
    items = s3.list_objects(f"{storage_uri.rstrip('/')}/steps")
    uris = {item.uri for item in items}
    for item in items:
        step, is_checkpoint, _ = item.uri.rpartition("/checkpoints/")
        if is_checkpoint and f"{step}/{RECORD}" in uris:
            yield item
