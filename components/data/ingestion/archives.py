"""Unpacking tar and zip archives into the cache: once, whole or not at all, and never outside their folder."""

import gzip
import json
import logging
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from filelock import FileLock
from rich.filesize import decimal

from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.privacy import private_log
from glve_cedt.infra.storage.files import PARTIAL, atomic, digest, remove, write_json
from glve_cedt.infra.storage.workspace import Workspace

FORMAT_VERSION = 1
SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
MAX_BYTES = 200 * 2**30  # all of ChestX-ray14 is 42 GB
MAX_GROWTH = 50  # images hardly shrink in an archive, so one that grows more is a zip bomb
ALWAYS_ALLOWED_BYTES = 2**30
MAX_MEMBERS = 1_000_000
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError)

log = logging.getLogger(__name__)


class ArchiveEntry(NamedTuple):
    path: PurePosixPath
    size: int
    open: Callable[[], IO[bytes] | Any]


class UnpackLimit:
    """The bytes and files that an archive, together with the archives in it, may unpack to."""

    def __init__(self, archive: Path) -> None:
        self.archive = archive
        self.max_bytes = min(MAX_BYTES, max(ALWAYS_ALLOWED_BYTES, MAX_GROWTH * archive.stat().st_size))
        self.bytes_used = self.members_used = 0

    def take(self, size: int) -> None:
        self.bytes_used += size
        self.members_used += 1
        if self.bytes_used > self.max_bytes or self.members_used > MAX_MEMBERS:
            raise InputError(
                f"{self.archive} unpacks to more than the limit of {self.max_bytes / 2**30:.0f} GB or {MAX_MEMBERS:,} "
                "files. If you trust it, unpack it yourself and name the folder."
            )


def is_archive(path: Path) -> bool:
    # A browser saves NIH's archives under their link's name, which ends in a bare .gz.
    name = path.name.lower()
    return name.endswith(SUFFIXES) or (name.endswith(".gz") and "." not in name[:-3])


def unpack(archive: Path, workspace: Workspace) -> Path:
    folder = _cache_folder(archive, workspace)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if folder.exists():
            return folder
        for leftover in folder.parent.glob(f".{folder.name}.*{PARTIAL}"):
            remove(leftover)
        log.info("Unpacking an archive of %s", decimal(archive.stat().st_size))
        limit = UnpackLimit(archive)
        try:
            with atomic(folder) as unfinished:
                for inner in filter(is_archive, _extract(archive, unfinished, limit)):
                    _extract(inner, inner.with_name(f"{inner.name}.unpacked"), limit)
                    inner.unlink()
        except OSError as error:
            cause = error.strerror or error
            raise GlveError(f"{archive} couldn't be unpacked into {folder.parent}: {cause}.") from error
    return folder


def is_unpacked_among(archive: Path, files: dict[str, list[Path]], workspace: Workspace) -> bool:
    """Whether all of the archive is already among `files` (by name), which saves a second copy of 42 GB."""

    def present(name: str, size: int) -> bool:
        return any(path.stat().st_size == size for path in files.get(name, ()))

    listing = _cache_folder(archive, workspace).with_suffix(".json")
    if not listing.exists():
        members = []
        with closing(_members(archive, UnpackLimit(archive))) as found:
            for member in found:
                if member.path.name.startswith("."):
                    continue
                if not present(member.path.name, member.size):
                    return False
                members.append((member.path.name, member.size))
        write_json(listing, members)
    return all(present(name, size) for name, size in json.loads(listing.read_text()))


def _cache_folder(archive: Path, workspace: Workspace) -> Path:
    status = archive.stat()
    return workspace.cache / "unpacked" / digest(FORMAT_VERSION, str(archive), status.st_size, status.st_mtime_ns)


def _extract(archive: Path, folder: Path, limit: UnpackLimit) -> list[Path]:
    folder.mkdir(exist_ok=True)
    written = set()
    for member in _members(archive, limit):
        target = folder / member.path
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with member.open() as content, target.open("wb") as file:
                shutil.copyfileobj(content, file)
        except DAMAGE as error:
            raise _damaged(limit.archive, error) from error
        written.add(target)
    return sorted(path for path in written if not path.name.startswith("."))


def _members(archive: Path, limit: UnpackLimit) -> Generator[ArchiveEntry, None, None]:
    """The plain files of an archive. Links and devices are passed over."""

    def safe(name: str) -> PurePosixPath:
        path = PurePosixPath(name.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts or not path.parts or path.parts[0].endswith(":"):
            private_log.warning("The path is %r.", name)
            raise InputError(f"{limit.archive} holds a path which points outside it. Pack it with relative paths.")
        return path

    try:
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                entries = [entry for entry in zipped.infolist() if not entry.filename.endswith(("/", "\\"))]
                for entry in entries:
                    limit.take(entry.file_size)
                paths = [safe(entry.filename) for entry in entries]  # all are checked before any is unpacked
                for path, entry in zip(paths, entries, strict=True):
                    yield ArchiveEntry(path, entry.file_size, partial(zipped.open, entry))
        else:
            with tarfile.open(archive) as tar:
                for item in tar:
                    limit.take(item.size)
                    if item.isfile():
                        yield ArchiveEntry(safe(item.name), item.size, partial(tar.extractfile, item))
                tar.fileobj.read(2**20)  # gzip compares its checksum only at the very end
    except DAMAGE as error:
        raise _damaged(limit.archive, error) from error


def _damaged(archive: Path, error: Exception) -> InputError:
    cause = str(error).splitlines()[0].rstrip(":") if str(error) else type(error).__name__
    return InputError(f"{archive} is damaged, cut short or not an archive ({cause}). Fetch it again, or remove it.")
