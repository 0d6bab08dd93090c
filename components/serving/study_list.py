"""The studies of a table that `glve predict` is given."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from glve_cedt.components.data.images.loading import read_image_bytes
from glve_cedt.components.data.images.views import check_image_count
from glve_cedt.components.data.parsed import ImageFile
from glve_cedt.components.data.sources import headers
from glve_cedt.components.data.sources.study_rows import IMAGE_COLUMNS, study_rows
from glve_cedt.components.data.sources.tables import read_table
from glve_cedt.infra.errors import InputError

Studies = dict[str, Sequence[ImageFile] | InputError]  # by id, its image files or what is wrong with it

log = logging.getLogger(__name__)


def read_study_list(table: Path, lenient: bool = True) -> Studies:
    """Paths are relative to the table. Unless it is `lenient`, a study with a missing file is an error."""
    studies: Studies = {}
    rows = read_table(table, {"id": headers.ID, **IMAGE_COLUMNS}, IMAGE_COLUMNS)
    log.info("%s: %s", table, rows.columns_note())
    for cells, images in study_rows(table, rows):
        id = cells["id"]
        if not id or id in studies:
            raise InputError(f"{table} has " + (f"the id {id} twice." if id else "a row without an id."))
        files = [
            replace(one, path=str(table.parent / Path(one.path.replace("\\", "/")).expanduser())) for one in images
        ]
        try:
            studies[id] = check_files(_without_strays(files))
        except InputError as error:
            if not lenient:
                raise InputError(f"{table}, study {id}: {error}") from None
            studies[id] = error
    if not studies:
        raise InputError(f"{table} has no studies below its header.")
    return studies


def check_files(files: Sequence[ImageFile]) -> Sequence[ImageFile]:
    """What can be told at once, before a model is loaded."""
    check_image_count(len(files))
    for file in files:
        if not Path(file.path).is_file():
            read_image_bytes(Path(file.path))  # which says what is wrong
    return files


def _without_strays(files: Sequence[ImageFile]) -> list[ImageFile]:
    """Beside the columns frontal and lateral, one called `path` or `image` may repeat them, or name a folder."""
    stated = {file.path for file in files if file.view}
    return [one for one in files if one.view or not stated or (one.path not in stated and not Path(one.path).is_dir())]
