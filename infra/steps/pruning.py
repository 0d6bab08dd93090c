"""Freeing disk space. Only what can be made again goes here: never a model, a manifest or MLflow's files."""

import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterator

from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.steps.folder import RECORD
from glve_cedt.infra.storage import s3
from glve_cedt.infra.storage.files import remove
from glve_cedt.infra.storage.workspace import Workspace, alive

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
