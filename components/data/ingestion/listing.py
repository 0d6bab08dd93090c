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
from glve_cedt.components.data.tables.table import SUFFIXES as TABLE_SUFFIXES
from glve_cedt.components.data.tables.table import has_columns
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.privacy import name_withheld, private_log
from glve_cedt.infra.storage.files import sha256
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import Workspace

SYNTHETIC_MARKER = "SYNTHETIC.json"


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
        tables = self.ending_in(*TABLE_SUFFIXES)
        return self.only([path for path in tables if has_columns(path, columns, optional)])

    def named(self, pattern: str, suffixes: tuple[str, ...] = TABLE_SUFFIXES) -> Path | None:
        """The file whose name is `pattern` before one of the suffixes. An unzipped copy stands for the zipped one."""
        name = re.compile(f"(?:{pattern})(?:{'|'.join(map(re.escape, suffixes))})", re.IGNORECASE)
        found = [path for path in self.files if name.fullmatch(path.name)]
        return self.only([path for path in found if path.suffix.lower() != ".gz"] or found)

    def required(self, pattern: str, what: str) -> Path:
        """`what` names the file, and where to fetch it."""
        if not (found := self.named(pattern)):
            raise InputError(f"{self.name} lacks {what}")
        return found

    def image_finder(self, depth: int, advice: str) -> Callable[[str], str]:
        """From a path in a table to this copy's file, or to "". They match in their last `depth` parts.

        A picture is taken before the DICOM file that it was made from.
        """

        def key(path: str) -> tuple[str, ...]:
            *folders, name = path.replace("\\", "/").rsplit("/", depth)[-depth:]
            return *map(str.lower, folders), image_stem(name)

        files: dict[tuple[str, ...], Path] = {}
        for path in self.ending_in(*SUFFIXES):
            if (other := files.setdefault(key(str(path)), path)) is not path:
                pictures = [one for one in (other, path) if one.suffix.lower() not in (".dcm", ".dicom")]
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
    files: list[Path] = []
    archives: list[Path] = []
    for path in [root] if root.is_file() else walk(root, workspace):
        (archives if is_archive(path) else files).append(path)
    loose = defaultdict(list)
    for path in files if archives else ():
        loose[path.name].append(path)
    for archive in archives:
        with nullcontext() if archive == root else name_withheld(archive, f"An archive in {source}"):
            if not is_unpacked_among(archive, loose, workspace):
                files += walk(unpack(archive, workspace), workspace)
    if not files:
        raise InputError(f"{source} is empty. Name the folder that holds the data set.")
    return Source(source, files)


def image_stem(name: str) -> str:
    """What an image is matched by: its file name in lower case, without extensions such as .png or .dcm.png."""
    stem = name.replace("\\", "/").rpartition("/")[2].lower()
    while stem.endswith(SUFFIXES):
        stem = stem.rpartition(".")[0]
    return stem


def best_copy(copies: Sequence[Path]) -> Path:
    """Of several files for one image, the largest: an original beats its thumbnail."""
    return copies[0] if len(copies) == 1 else max(copies, key=lambda path: path.stat().st_size)


def walk(root: Path, workspace: Workspace) -> Iterator[Path]:
    """Files at any depth, through links, without hidden ones and without the workspace."""
    seen = {os.path.realpath(workspace.cache), os.path.realpath(workspace.root)} - {os.path.realpath(root)}

    def below(folder: Path, real: str) -> Iterator[Path]:
        if real in seen:
            return
        seen.add(real)
        entries = _entries(folder)
        yield from (folder / one.name for one in entries if one.is_file())
        for one in entries:
            if one.is_dir():
                yield from below(folder / one.name, os.path.realpath(one) if one.is_symlink() else f"{real}/{one.name}")

    return below(root, os.path.realpath(root))


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """Each knows its kind, which spares a large set a look at every file."""
    try:
        with os.scandir(folder) as entries:
            visible = [one for one in entries if not one.name.startswith((".", "~$", "__MACOSX", "lost+found"))]
    except OSError as error:
        private_log.warning("The folder is %s.", folder)
        raise InputError(f"A folder of the source can't be read: {error.strerror}. Check its permissions.") from None
    reachable = (one for one in visible if not one.is_symlink() or Path(one).exists())
    return sorted(reachable, key=lambda one: one.name)
