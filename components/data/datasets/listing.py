"""A source as a flat list of local files, wherever it lies and however it is packed.

Tar and zip archives are unpacked into the cache: once, whole or not at all, and never outside their folder.
"""

import gzip
import json
import logging
import lzma
import os
import re
import shutil
import tarfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from filelock import FileLock
from rich.filesize import decimal

from glve_cedt.components.data.file_formats import MESSAGE_SUFFIXES, holds_messages
from glve_cedt.components.data.images.loading import SUFFIXES
from glve_cedt.components.data.table_io import TABLE_SUFFIXES, has_columns
from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.privacy import name_withheld, private_log
from glve_cedt.infra.storage.files import PARTIAL, atomic, digest, remove, sha256, write_json
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import Workspace

FORMAT_VERSION = 1
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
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
    return name.endswith(ARCHIVE_SUFFIXES) or (name.endswith(".gz") and "." not in name[:-3])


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


SYNTHETIC_MARKER = "SYNTHETIC.json"
HIDDEN = (".", "~$", "__MACOSX", "lost+found")  # how the names of skipped files and folders start


@dataclass(frozen=True)
class Source:
    name: str  # as the user gave it
    files: list[Path]

    @property
    def synthetic(self) -> bool:
        return any(path.name == SYNTHETIC_MARKER for path in self.files)

    def ending_in(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.name.lower().endswith(suffixes)]

    def table(
        self, columns: Mapping[str, Sequence[str]], optional: Sequence[str] = (), names: Sequence[str] = ()
    ) -> Path | None:
        """The table with the first of the usual `names`, or else the one that has these columns."""
        for name in names:
            if found := self.named(re.escape(name)):
                return found
        tables = [*self.ending_in(*TABLE_SUFFIXES), *filter(holds_messages, self.ending_in(*MESSAGE_SUFFIXES))]
        return self.only([path for path in tables if has_columns(path, columns, optional)])

    def named(self, pattern: str, suffixes: tuple[str, ...] = TABLE_SUFFIXES) -> Path | None:
        """The file whose name is `pattern` and one of the suffixes. An unzipped copy is preferred to a zipped one."""
        name = re.compile(f"(?:{pattern})(?:{'|'.join(map(re.escape, suffixes))})", re.IGNORECASE)
        found = [path for path in self.files if name.fullmatch(path.name)]
        return self.only([path for path in found if path.suffix.lower() != ".gz"] or found)

    def required(self, pattern: str, what: str) -> Path:
        """`what` names the file, and where to fetch it."""
        if found := self.named(pattern):
            return found
        raise InputError(f"{self.name} lacks {what}")

    def image_finder(self, depth: int, advice: str) -> Callable[[str], str]:
        """Return a function from a path in a table to this copy's file, or to "". The last `depth` parts must match.

        A picture is taken before the DICOM file that it was made from.
        """

        def key(path: str) -> tuple[str, ...]:
            *folders, name = path.replace("\\", "/").rsplit("/", depth)[-depth:]
            return *map(str.lower, folders), image_stem(name)

        files: dict[tuple[str, ...], Path] = {}
        for path in self.ending_in(*SUFFIXES):
            other = files.setdefault(key(str(path)), path)
            if other is not path:
                pictures = [copy for copy in (other, path) if copy.suffix.lower() not in (".dcm", ".dicom")]
                files[key(str(path))] = best_copy(pictures or [other, path])
        if not files:
            raise InputError(f"{self.name} holds the tables but no images. {advice}")
        return lambda path: str(files.get(key(path), ""))

    def only(self, candidates: Sequence[Path]) -> Path | None:
        """The one file among `candidates`. Identical copies count as one."""
        if len(candidates) < 2:
            return next(iter(candidates), None)
        distinct = list({sha256(path): path for path in reversed(candidates)}.values())
        if len(distinct) > 1:
            private_log.warning("The two files are %s and %s.", *distinct[:2])
            raise InputError(f"{self.name} holds two such tables or lists, which differ. Remove one.")
        return distinct[0]


def open_source(source: str, workspace: Workspace) -> Source:
    root = local_copy(source, workspace)
    if root.is_file() and not is_archive(root):
        raise InputError(f"{source} is not a folder or an archive. Name the folder that holds the whole data set.")
    paths = [root] if root.is_file() else list(walk(root, workspace))
    archives = [path for path in paths if is_archive(path)]
    files = [path for path in paths if not is_archive(path)]
    loose = defaultdict(list)
    if archives:
        for path in files:
            loose[path.name].append(path)
    for archive in archives:
        with nullcontext() if archive == root else name_withheld(archive, f"An archive in {source}"):
            if not is_unpacked_among(archive, loose, workspace):
                files += walk(unpack(archive, workspace), workspace)
    if not files:
        raise InputError(f"{source} is empty. Name the folder that holds the data set.")
    return Source(source, files)


def image_stem(name: str) -> str:
    """The key by which an image is matched: its lower-case file name, without extensions such as .png or .dcm.png."""
    stem = name.replace("\\", "/").rpartition("/")[2].lower()
    while stem.endswith(SUFFIXES):
        stem = stem.rpartition(".")[0]
    return stem


def best_copy(copies: Sequence[Path]) -> Path:
    """Choose the largest of several files for one image, so that an original beats its thumbnail."""
    return copies[0] if len(copies) == 1 else max(copies, key=lambda path: path.stat().st_size)


def walk(root: Path, workspace: Workspace) -> Iterator[Path]:
    """Yield the files at any depth, following links. Hidden files and the workspace are skipped."""
    seen = {os.path.realpath(workspace.cache), os.path.realpath(workspace.root)} - {os.path.realpath(root)}

    def below(folder: Path, real: str) -> Iterator[Path]:
        if real in seen:
            return
        seen.add(real)
        entries = _entries(folder)
        yield from (folder / entry.name for entry in entries if entry.is_file())
        for entry in entries:
            if entry.is_dir():
                real_path = os.path.realpath(entry) if entry.is_symlink() else f"{real}/{entry.name}"
                yield from below(folder / entry.name, real_path)

    return below(root, os.path.realpath(root))


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """A DirEntry knows whether it is a file or a folder, which saves a `stat` for every file of a large set."""
    try:
        with os.scandir(folder) as entries:
            visible = [entry for entry in entries if not entry.name.startswith(HIDDEN)]
    except OSError as error:
        private_log.warning("The folder is %s.", folder)
        raise InputError(f"A folder of the source can't be read: {error.strerror}. Check its permissions.") from None
    reachable = (entry for entry in visible if not entry.is_symlink() or Path(entry).exists())
    return sorted(reachable, key=lambda entry: entry.name)
