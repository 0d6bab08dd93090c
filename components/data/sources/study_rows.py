"""A user's table of studies, as ingestion and prediction both read it."""

import logging
import re
from pathlib import Path
from typing import NamedTuple

from glve_cedt.components.data.attributes import projection_named
from glve_cedt.components.data.images.loading import SUFFIXES
from glve_cedt.components.data.parsed import ImageFile, preference, stated
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.data.sources import headers
from glve_cedt.components.data.sources.cells import is_empty
from glve_cedt.components.data.sources.tables import Row, Table
from glve_cedt.infra.errors import InputError

IMAGE_COLUMNS = {
    "frontal": headers.FRONTAL,
    "lateral": headers.LATERAL,
    "images": headers.IMAGES,
    "image 2": (),
    "view": headers.VIEW,
}
SAME_IN_A_STUDY = ("id", "patient", "report", "impression", "split")
BETWEEN_PATHS = re.compile(r"[;|\n]|(?:(?<=\.[a-z]{3})|(?<=\.jpeg)),", re.IGNORECASE)  # a comma only after an extension

log = logging.getLogger(__name__)


class StudyRow(NamedTuple):
    cells: Row
    images: list[ImageFile]  # with their paths as the table gives them


def study_rows(path: Path, table: Table) -> list[StudyRow]:
    """From a table that was read with IMAGE_COLUMNS. With a view column, a study may take several rows."""
    for title, value in table.ignored.items():
        if value.lower().endswith(SUFFIXES):
            log.warning(
                "The column %s names images, which are not read. To use them, call it frontal or lateral.", title
            )
    if table.used.keys().isdisjoint(("images", *VIEWS)):
        raise InputError(f"{path} has no column for images. Name one frontal, lateral or images.")

    studies: dict[object, list[Row]] = {}
    for number, row in enumerate(table):
        key = tuple(row[name] for name in SAME_IN_A_STUDY) if "view" in table.used and row["id"] else number
        studies.setdefault(key, []).append(row)
    for rows in studies.values():
        rows.sort(key=lambda row: (preference(row["view"]), [image.path for image in _images(row)]))
    return [StudyRow(rows[0], [image for row in rows for image in _images(row)]) for rows in studies.values()]


def _images(row: Row) -> list[ImageFile]:
    paths = [path.strip() for path in (*BETWEEN_PATHS.split(row["images"]), row["image 2"]) if not is_empty(path)]
    views = re.split("[;|,]", row["view"])
    views = views if len(views) == len(paths) else [""] * len(paths)
    named = [ImageFile(row[view], view, projection_named(row["view"])) for view in VIEWS if row[view]]
    return [*named, *(ImageFile(path, *stated(view)) for path, view in zip(paths, views, strict=True))]
