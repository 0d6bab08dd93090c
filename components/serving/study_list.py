"""The studies that `glve predict` is asked about. All are checked before the first report is written."""

from collections.abc import Sequence
from pathlib import Path

from glve_cedt.components.data.datasets.studies import COLUMNS
from glve_cedt.components.data.images.loading import load_image
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.data.sources.tables import read_table
from glve_cedt.infra.errors import InputError

NO_IMAGE = ("", "-", "na", "n/a", "#n/a", "nan", "none", "null")  # as people, R, pandas and SQL write an empty cell


def read_study_list(table: Path) -> dict[str, Sequence[Path]]:
    """Each study's image files, by id. Paths are relative to the table."""
    studies: dict[str, Sequence[Path]] = {}
    for row in read_table(table, {name: COLUMNS[name] for name in ("id", *VIEWS)}, optional=["lateral"]):
        id = row["id"]
        if not id or id in studies:
            raise InputError(f"{table} has " + (f"the id {id} twice." if id else "a row without an id."))
        cells = [row[view] for view in VIEWS if row[view].lower() not in NO_IMAGE]
        files = [table.parent / Path(cell.replace("\\", "/")).expanduser() for cell in cells]
        try:
            studies[id] = check_images(files)
        except InputError as error:
            raise InputError(f"{table}, study {id}: {error}") from None
    if not studies:
        raise InputError(f"{table} has no studies below its header.")
    return studies


def check_images(files: Sequence[Path]) -> Sequence[Path]:
    if not 1 <= len(files) <= len(VIEWS):
        raise InputError(f"A study is a frontal image, a lateral one or both, and {len(files)} were given.")
    for file in files:
        load_image(file)
    return files
