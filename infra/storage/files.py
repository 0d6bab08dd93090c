"""Local files: their addresses, their hashes, and writing them so that a crash leaves the old content or the new."""

import errno
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from glve_cedt.infra.errors import GlveError, InputError

SCHEME = "s3://"

PARTIAL = ".partial"
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

MAKE_ROOM = "Free some space, as `glve prune` does, or set GLVE_HOME to a folder on a larger disk."


def is_s3(uri: str | Path) -> bool:
    return str(uri).lower().startswith(SCHEME)


def is_missing(source: str) -> bool:
    """Tell whether `source` is a local path that doesn't exist. An S3 address is not looked up."""
    return not is_s3(source) and not Path(source).expanduser().exists()


def absolute(source: str) -> str:
    """Make the path of an existing local file or folder absolute. Anything else stays as it is."""
    return source if is_s3(source) or is_missing(source) else str(Path(source).expanduser().absolute())


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or folder, and rename it to `target` when the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        with named_in_errors(target):
            yield partial
            for path in partial.rglob("*") if partial.is_dir() else [partial]:
                if path.is_file():
                    with path.open("rb") as file:
                        os.fsync(file.fileno())
        if partial.is_dir() and target.exists():
            shutil.rmtree(target)
        partial.replace(target)
    finally:
        remove(partial)


@contextmanager
def named_in_errors(target: Path) -> Iterator[None]:
    """Name `target` in the error of a full disk. Python's error names no file, or the source of a copy."""
    try:
        yield
    except OSError as error:
        if error.errno in DISK_FULL:
            error.filename = str(target)
        raise


def sync_folders(*folders: Path) -> None:
    """Make the names in these folders outlast a power cut, as `atomic` does for a file's content."""
    for folder in folders:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def copy_folder(source: Path, target: Path) -> None:
    """Copy all files but Python's bytecode. Unlike `shutil.copytree`, raise the first failure as it is."""
    for path in source.rglob("*"):
        if path.is_file() and "__pycache__" not in path.parts:
            copy = target / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)


def printable(text: str) -> str:
    """Show a file name's bytes that are not UTF-8 as escapes like `\\xe9`. Python's surrogates can't be printed."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def read_limited(path: Path, limit: int, kind: str, name: str | None = None) -> bytes:
    """Read a user's file of at most `limit` bytes. Error messages call it `name`, and its type `kind`."""
    try:
        if path.stat().st_size > limit:
            raise InputError(f"{name or path} is over the limit of {limit // 2**20} MB for {kind}.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{name or path} can't be read: {error.strerror}. Check the path.") from error


def write_json(target: Path, value: Any) -> None:
    with atomic(target) as partial:
        partial.write_text(json.dumps(value, indent=1, allow_nan=False), encoding="utf-8")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def folder_checksums(folder: Path) -> dict[str, str]:
    return {path.relative_to(folder).as_posix(): sha256(path) for path in folder.rglob("*") if path.is_file()}


def folder_digest(folder: Path) -> str:
    return digest(folder_checksums(folder))


def digest(*parts: Any) -> str:
    """Return a short, stable hash of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def require_space(folder: Path, needs: Mapping[str, int]) -> None:
    """Raise an error unless `needs`, in bytes by purpose, fit on the folder's disk."""
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    free = shutil.disk_usage(existing).free
    if sum(needs.values()) <= free:
        return
    listed = ", ".join(f"{decimal(size)} for {purpose}" for purpose, size in needs.items() if size)
    raise GlveError(f"The disk of {folder} has {decimal(free)} free, which is too little: {listed}. {MAKE_ROOM}")
