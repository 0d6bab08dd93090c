"""What ingestion needs to know of each image file, remembered so that an unchanged file is never opened again."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from glve_cedt.components.data.images import view_classifier
from glve_cedt.components.data.images.loading import load_radiograph, read_image_bytes
from glve_cedt.components.data.parallel import map_in_threads
from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.steps.provenance import code_version
from glve_cedt.infra.storage.workspace import Workspace

SAVE_EVERY = 1024


class ImageFacts(NamedTuple):
    sha256: str = ""
    pixels: str = ""  # a hash of the decoded image, the same in every lossless format
    width: int = 0
    height: int = 0
    brightness: float = 0.0  # mean and deviation of a thumbnail, from 0 to 1
    contrast: float = 0.0
    lateral: float = 0.0  # log-odds
    view: str = ""  # as its DICOM header states it
    warning: str = ""
    problem: str = ""  # why it can't be used


def scan_images(paths: Iterable[str], workspace: Workspace) -> dict[str, ImageFacts]:
    store = workspace.cache / f"images-{code_version(__name__).fingerprint}.sqlite"
    store.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(store, timeout=120)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS images (file TEXT PRIMARY KEY, facts TEXT) WITHOUT ROWID")
            return _scan(paths, database)
    except sqlite3.DatabaseError as error:
        raise GlveError(f"The cache {store} failed: {error}. Check the disk's free space, or delete it.") from error


def _scan(paths: Iterable[str], database: sqlite3.Connection) -> dict[str, ImageFacts]:
    facts, unknown = {}, {}
    for path in paths:
        try:
            status = Path(path).stat()
        except OSError as error:
            facts[path] = ImageFacts(problem=f"can't be read: {error.strerror}.")
            continue
        file = json.dumps([path, status.st_size, status.st_mtime_ns, status.st_ctime_ns])
        if row := database.execute("SELECT facts FROM images WHERE file = ?", [file]).fetchone():
            facts[path] = ImageFacts(*json.loads(row[0]))
        else:
            unknown[path] = file

    results = zip(unknown, map_in_threads(_examine, list(unknown), "Reading images"), strict=True)
    while batch := list(islice(results, SAVE_EVERY)):
        facts.update((path, found) for path, (found, _) in batch)
        with database:
            rows = [(unknown[path], json.dumps(found)) for path, (found, lasting) in batch if lasting]
            database.executemany("INSERT OR REPLACE INTO images VALUES (?, ?)", rows)
    return facts


def _examine(path: str) -> tuple[ImageFacts, bool]:
    """The facts, and whether to cache them, which isn't done where a failing disk may recover."""
    data = None
    try:
        data = read_image_bytes(Path(path))
        radiograph = load_radiograph(data, path)
    except InputError as error:
        return ImageFacts(problem=str(error).removeprefix(f"{path} ")), data is not None
    image = radiograph.image
    thumbnail = view_classifier.thumbnail(image)
    facts = ImageFacts(
        sha256=hashlib.sha256(data).hexdigest(),
        pixels=hashlib.sha256(str(image.size).encode() + image.tobytes()).hexdigest()[:32],
        width=image.width,
        height=image.height,
        brightness=round(float(np.mean(thumbnail)), 4),
        contrast=round(float(np.std(thumbnail)), 4),
        lateral=view_classifier.lateral_odds(thumbnail),
        view=radiograph.view,
        warning=" ".join(radiograph.warnings),
    )
    return facts, True
