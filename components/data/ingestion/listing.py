"""A source as a flat list of local files, wherever it lies and however it is packed."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from glve_cedt.components.data.images.loading import SUFFIXES
from glve_cedt.components.data.ingestion.archives import is_archive, is_unpacked_among, unpack
from glve_cedt.components.data.tables.messages import SUFFIXES as MESSAGE_SUFFIXES
from glve_cedt.components.data.tables.messages import holds_messages
from glve_cedt.components.data.tables.table import SUFFIXES as TABLE_SUFFIXES
from glve_cedt.components.data.tables.table import has_columns
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.privacy import name_withheld, private_log
from glve_cedt.infra.storage.files import sha256
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import Workspace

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
