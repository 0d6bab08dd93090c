"""A user's table of studies, as ingestion and prediction both read it."""

import logging
import re
from pathlib import Path
from typing import NamedTuple

from glve_cedt.components.data.images.loading import SUFFIXES
from glve_cedt.components.data.images.views import is_other_view, preference, stated
from glve_cedt.components.data.ingestion.parsed import ImageFile
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.data.tables import headers
from glve_cedt.components.data.tables.attributes import id_key, projection_named
from glve_cedt.components.data.tables.cells import is_empty
from glve_cedt.components.data.tables.frames import FrameTable
from glve_cedt.components.data.tables.table import Row, Table
from glve_cedt.infra.errors import InputError

ENDINGS = ("", " path", " image", " file")
IMAGE_COLUMNS = {
    "frontal": tuple(view + ending for view in ("frontal", "front", "pa", "ap") for ending in ENDINGS),
    "lateral": tuple(view + ending for view in ("lateral", "lat") for ending in ENDINGS),
    "images": ("images", "image paths", "image path", "image", "paths", "path", "image 1", "image file"),
    "image 2": (),
    "view": headers.VIEW,
    "modality": (),
    "body part": ("body part", "body part examined"),
}
SAME_IN_A_STUDY = ("id", "report", "impression", "split")
BETWEEN_PATHS = re.compile(r"[;|\n]|(?:(?<=\.[a-z]{3})|(?<=\.jpeg)),", re.IGNORECASE)  # a comma only after an extension

log = logging.getLogger(__name__)


class StudyRows(NamedTuple):
    rows: list[Row]  # the preferred image's row comes first
    images: list[ImageFile]  # with their paths as the table gives them
    has_other_views: bool  # which are not among the `images`


def study_rows(path: Path | FrameTable, table: Table) -> list[StudyRows]:
    """Group the rows of a table that was read with IMAGE_COLUMNS by study.

    A study may have a row for each of several radiologists and, with a view column, for each image.
    """
    for title, value in table.ignored.items():
        if value.lower().endswith(SUFFIXES):
            log.warning(
                "The column %s names images, which are not read. To use them, call it frontal or lateral.", title
            )
    if table.used.keys().isdisjoint(("images", *VIEWS)):
        raise InputError(f"{path} has no column for images. Name one frontal, lateral or images.")

    patients = {row["id"]: row["patient"] for row in table if row["patient"]}
    studies: dict[object, list[Row]] = {}
    for row in table:
        if row["id"] and not row["patient"]:  # as merged cells leave it
            row["patient"] = patients.get(row["id"], "")
        images = () if "view" in table.used else tuple(_images(row))
        key = (*(row[name] for name in SAME_IN_A_STUDY), id_key(row["patient"]), images) if row["id"] else row.line
        studies.setdefault(key, []).append(row)
    return list(map(_study, studies.values()))


def _study(rows: list[Row]) -> StudyRows:
    rows.sort(key=lambda row: (preference(row["view"]), [image.path for image, _ in _images(row)]))
    images = dict.fromkeys(pair for row in rows for pair in _images(row))
    usable = [image for image, is_other in images if not is_other]
    return StudyRows(rows, usable, has_other_views=len(usable) < len(images))


def _images(row: Row) -> list[tuple[ImageFile, bool]]:
    """The row's images, each with whether the row says that it is not a frontal or lateral chest radiograph."""
    paths = [path.strip() for path in (*BETWEEN_PATHS.split(row["images"]), row["image 2"]) if not is_empty(path)]
    views = re.split("[;|,]", row["view"])
    all_others = any(map(is_other_view, (row["modality"], row["body part"]))) or all(map(is_other_view, views))
    if len(views) != len(paths):
        views = [""] * len(paths)
    images = [(ImageFile(row[view], view, projection_named(row["view"])), all_others) for view in VIEWS if row[view]]
    for path, view in zip(paths, views, strict=True):
        images.append((ImageFile(path, *stated(view)), all_others or is_other_view(view)))
    return images
