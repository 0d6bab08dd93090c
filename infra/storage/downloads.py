"""Fetching the official archives over HTTP, and published models' files from Hugging Face or its cache.

An archive's download is resumable, checked, and never mistaken for an error page. A process looks each model up once,
so a run trains on the files that it checked at its start. `way_out` is an error message's last advice, such as
"pass --set reader.backbone=FOLDER".
"""

import csv
import hashlib
import logging
import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from filelock import FileLock, Timeout

from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.progress import track

NIH_FOLDER = "https://nihcc.app.box.com/v/ChestXray-NIHCC"
LICENCES = {
    "iu-xray": (
        "IU X-ray comes from Open-i (Demner-Fushman et al., JAMIA 2016) under CC BY-NC-ND 4.0: give credit, use it "
        "non-commercially, and share no altered copy."
    ),
    "chestxray14": (
        "ChestX-ray14 comes from the NIH Clinical Center (Wang et al., CVPR 2017). It is free to use, with credit."
    ),
}


class FileByHand(NamedTuple):
    """One that the official archives lack, and that is offered only through a web page."""

    name: str
    purpose: str
    page: str

    def __str__(self) -> str:
        return f"{self.name}, {self.purpose}, from {self.page}"


LABEL_TABLE = FileByHand("Data_Entry_2017_v2020.csv", "the label table, which is required", NIH_FOLDER)
R2GEN_SPLIT = FileByHand(
    "annotation.json",
    "R2Gen's split, without which scores don't compare with published ones",
    "the IU X-ray archive that https://github.com/cuhksz-nlp/R2Gen links to",
)
BY_HAND = {
    "iu-xray": [R2GEN_SPLIT],
    "chestxray14": [
        LABEL_TABLE,
        FileByHand("BBox_List_2017.csv", "the boxes, for scoring crops and maps", NIH_FOLDER),
        FileByHand("train_val_list.txt", "for --chestxray14-split official", NIH_FOLDER),
        FileByHand("test_list.txt", "for --chestxray14-split official", NIH_FOLDER),
    ],
}
CHUNK = 2**20
TIMEOUT_SECONDS = 60
PAUSES_SECONDS: tuple[float, ...] = (1, 4, 15)  # between attempts that gained nothing

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RemoteFile:
    name: str
    url: str
    size: int
    checksum: str = ""  # algorithm:digest


def official_files(dataset: str) -> list[RemoteFile]:
    with Path(__file__).with_suffix(".tsv").open(encoding="utf-8") as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if row["dataset"] == dataset]
    return [RemoteFile(row["name"], row["url"], int(row["size"]), row["checksum"]) for row in rows]


def bytes_left(file: RemoteFile, folder: Path) -> int:
    return 0 if (folder / file.name).exists() else max(file.size - _size(folder / f"{file.name}.part"), 0)


def fetch(file: RemoteFile, folder: Path) -> Path:
    """Download or resume NAME.part, and rename it to NAME once its size and checksum are right."""
    target = folder / file.name
    part = folder / f"{file.name}.part"
    try:
        with FileLock(folder / ".download.lock", timeout=0):
            if target.exists():
                if fault := _fault(file, target):
                    raise GlveError(f"{target} is already there, but {fault}. Remove it to download it again.")
                log.info("%s is already there.", file.name)
                return target
            _transfer_with_retries(file, part)
            if fault := _fault(file, part):
                # The file is kept under another name: it took long to fetch, and the publisher may have repacked it.
                rejected = part.replace(folder / f"{file.name}.rejected")
                raise GlveError(f"{file.name} arrived, but {fault}. It is kept as {rejected}. Run again to retry.")
            return part.replace(target)
    except Timeout as error:
        raise GlveError(f"Another download is writing to {folder}. Wait for it to end.") from error


def _transfer_with_retries(file: RemoteFile, part: Path) -> None:
    failures = 0  # since the download last got further
    furthest = _size(part)
    while _size(part) < file.size:
        try:
            _transfer(file, part)
            return
        except (OSError, HTTPException) as error:
            if isinstance(error, HTTPError) and error.code < 500 and error.code not in (408, 429):
                raise GlveError(f"{file.url} answered {error.code} {error.reason}. {_by_hand(file)}") from error
            if _size(part) > furthest:
                failures = 0
                furthest = _size(part)
            if failures == len(PAUSES_SECONDS):
                raise GlveError(f"{file.name} stopped: {error}. Run the same command to resume.") from error
            log.warning("%s: %s. Trying again.", file.name, error)
            time.sleep(PAUSES_SECONDS[failures])
            failures += 1


def _transfer(file: RemoteFile, part: Path) -> None:
    start = _size(part)
    headers = {"User-Agent": "glve-cedt"}
    if start:
        headers["Range"] = f"bytes={start}-"
    response: HTTPResponse
    with urlopen(Request(file.url, headers=headers), timeout=TIMEOUT_SECONDS) as response:
        head = response.peek(256)[:256]
        is_page = re.match(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype|html|head|body|\?xml)", head, re.IGNORECASE)
        if is_page or response.headers.get_content_type() == "text/html":
            raise GlveError(f"{file.url} gave a web page and not {file.name}. {_by_hand(file)}")
        if response.status != 206:
            start = 0  # the server can't resume
        elif not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
            raise GlveError(f"{file.url} resumed at the wrong place. Remove {part} and run again.")
        end = file.size if response.length is None else start + response.length
        chunks = iter(lambda: response.read(CHUNK), b"")
        with part.open("ab" if start else "wb") as output:
            for chunk in track(chunks, f"{file.name} (MB)", total=math.ceil((end - start) / CHUNK)):
                output.write(chunk)
                if output.tell() > file.size:
                    return
    if _size(part) < end:
        raise ConnectionError("the connection closed early")


def _fault(file: RemoteFile, path: Path) -> str:
    if _size(path) != file.size:
        return f"it has {_size(path):,} bytes and should have {file.size:,}"
    if file.checksum:
        algorithm, _, expected = file.checksum.partition(":")
        with path.open("rb") as content:
            found = hashlib.file_digest(content, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()
        if found != expected:
            return f"its {algorithm} checksum is {found} and should be {expected}"
    return ""


def _by_hand(file: RemoteFile) -> str:
    return f"The address may have moved, or a proxy may want a login. Fetch {file.name} in a browser into the folder."


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


@cache
def hub_file(repository: str, name: str, way_out: str) -> Path:
    from huggingface_hub import hf_hub_download

    with _explained(repository, way_out):
        return Path(hf_hub_download(repository, name))


@cache
def hub_folder(repository: str, patterns: tuple[str, ...], way_out: str) -> Path:
    from huggingface_hub import errors, snapshot_download

    download = partial(snapshot_download, repository, allow_patterns=list(patterns))
    with _explained(repository, way_out):
        try:
            return Path(download())
        except errors.LocalEntryNotFoundError:  # a mirror may name a revision, and then fail to list its files
            return Path(download(local_files_only=True))


@contextmanager
def _explained(repository: str, way_out: str) -> Iterator[None]:
    from huggingface_hub import errors, utils

    try:
        with utils.disable_progress_bars():
            yield
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(
            f"Hugging Face has no model {repository} that is open to you. Check the name, set HF_TOKEN for a gated "
            f"model, or fetch its files elsewhere and {way_out}."
        ) from None
    except Exception as error:  # the hub's client raises whatever its HTTP library does
        raise GlveError(
            f"Couldn't download {repository} from Hugging Face ({type(error).__name__}). Check the name and the "
            f"connection. Without one, run `glve download weights` elsewhere and share its HF_HOME, or {way_out}."
        ) from error
