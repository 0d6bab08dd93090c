"""A user's table of studies, as ingestion and prediction both read it."""

import logging
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from glve_cedt.components.data.images.loading import SUFFIXES
from glve_cedt.components.data.images.views import view_named
from glve_cedt.components.data.parsed import ImageFile
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.data.sources import headers
from glve_cedt.components.data.sources.cells import is_empty
from glve_cedt.components.data.sources.tables import Columns, read_table
from glve_cedt.infra.errors import InputError

IMAGE_COLUMNS = {
    "frontal": headers.FRONTAL,
    "lateral": headers.LATERAL,
    "images": headers.IMAGES,
    "image 2": (),
    "view": headers.VIEW,
}
BETWEEN_PATHS = re.compile(r"[;|\n]|(?:(?<=\.[a-z]{3})|(?<=\.jpeg)),", re.IGNORECASE)  # a comma only after an extension

log = logging.getLogger(__name__)


class StudyRow(NamedTuple):
    cells: dict[str, str]
    images: list[ImageFile]  # with their paths as the table gives them


def read_study_rows(path: Path, columns: Columns, optional: Collection[str] = ()) -> list[StudyRow]:
    """`columns` are those wanted besides the id and the images. With a view column, a study may take several rows."""
    table = read_table(path, {"id": headers.ID, **columns, **IMAGE_COLUMNS}, [*optional, *IMAGE_COLUMNS])
    log.info("%s: %s", path, table.columns_note())
    for title, value in table.ignored.items():
        if value.lower().endswith(SUFFIXES):
            log.warning(
                "The column %s names images, which are not read. To use them, call it frontal or lateral.", title
            )
    if table.used.keys().isdisjoint(("images", *VIEWS)):
        raise InputError(f"{path} has no column for images. Name one frontal, lateral or images.")

    studies: dict[object, StudyRow] = {}
    for number, row in enumerate(table):
        cells = {name: row[name] for name in ("id", *columns)}
        key = tuple(cells.values()) if "view" in table.used and row["id"] else number
        studies.setdefault(key, StudyRow(cells, [])).images.extend(_images(row))
    return list(studies.values())


def _images(row: dict[str, str]) -> list[ImageFile]:
    paths = [path.strip() for path in (*BETWEEN_PATHS.split(row["images"]), row["image 2"]) if not is_empty(path)]
    views = list(map(view_named, re.split("[;|,]", row["view"])))
    stated = views if len(views) == len(paths) else [""] * len(paths)
    return [*(ImageFile(row[view], view) for view in VIEWS if row[view]), *map(ImageFile, paths, stated)]
