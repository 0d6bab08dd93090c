"""A study as `glve predict` is given it, and the parser of a table of such studies."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from glve_cedt.components.data.images.loading import read_image_bytes
from glve_cedt.components.data.images.views import check_image_count
from glve_cedt.components.data.ingestion.parsed import ImageFile
from glve_cedt.components.data.study_facts import StudyFacts
from glve_cedt.components.data.tables import headers
from glve_cedt.components.data.tables.attributes import age_in_years, id_key, sex_named
from glve_cedt.components.data.tables.frames import FrameTable
from glve_cedt.components.data.tables.own_table import normalise_dates
from glve_cedt.components.data.tables.study_rows import IMAGE_COLUMNS, StudyRows, study_rows
from glve_cedt.components.data.tables.table import read_table
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import printable

FACT_COLUMNS: dict[str, Sequence[str]] = {
    "patient": headers.PATIENT,
    "accession": headers.ACCESSION,
    "date": headers.DATE,
    "station": headers.STATION,
    "sex": headers.SEX,
    "age": headers.AGE,
}
NO_FILM = "The table calls none of its images a frontal or lateral chest radiograph."
OTHER_VIEW = "An image was left out, which is no frontal or lateral chest radiograph."
TWO_PATIENTS = "Its rows name different patients. Give each patient's study an id of its own."

log = logging.getLogger(__name__)


class GivenStudy(NamedTuple):
    files: Sequence[ImageFile] = ()
    error: str = ""  # what keeps it from being read
    warnings: Sequence[str] = ()
    ids_if_apart: Sequence[str] = ()  # for two pictures that are one study only if they turn out to be two views
    facts: StudyFacts = StudyFacts()
    revision: str = ""  # of a DICOM study's films
    is_withdrawn: bool = False

    def apart(self) -> "Studies":
        return {id: GivenStudy([file]) for id, file in zip(self.ids_if_apart, self.files, strict=False)}

    def without_paths(self, message: str, called: str = "Image", is_private: Callable[[Path], bool] = bool) -> str:
        """With a number for each file. PACS exports often name their folders and files after patients."""
        message = printable(message)
        for number, file in sorted(enumerate(self.files, start=1), key=lambda pair: -len(pair[1].path)):
            if printable(file.path) in message and is_private(Path(file.path)):
                message = re.sub(rf"(?<!\w){re.escape(printable(file.path))}(?!\w)", f"{called} {number}", message)
        return message

    @classmethod
    def checked(cls, files: Sequence[ImageFile], warnings: Sequence[str] = ()) -> "GivenStudy":
        """A study with any error that can be found before a model is loaded: a wrong count, or a missing file."""
        try:
            check_image_count(len(files))
            for file in files:
                if not Path(file.path).is_file():
                    read_image_bytes(Path(file.path))  # raises an error that names the cause
        except InputError as error:
            return cls(files, str(error))
        return cls(files, warnings=warnings)


Studies = dict[str, GivenStudy]  # by id


def read_study_list(table: Path | FrameTable) -> Studies:
    """Paths are relative to the table's file or, for a DataFrame, to the current folder."""
    folder = table.parent if isinstance(table, Path) else Path()
    optional = FACT_COLUMNS | IMAGE_COLUMNS
    rows = read_table(table, {"id": headers.ID, **optional}, optional)
    log.info("%s: %s", table, rows.columns_note())
    normalise_dates(table, rows)
    studies: Studies = {}
    patients: dict[str, str] = {}
    for study in study_rows(table, rows):
        id = study.rows[0]["id"]
        patient = id_key(study.rows[0]["patient"])
        if not id:
            raise InputError(f"{table} has a row without an id, in line {study.rows[0].line}.")
        if patients.setdefault(id, patient) != patient:
            studies[id] = GivenStudy(error=TWO_PATIENTS)
        elif id in studies:
            raise InputError(f"{table} has the id {id} twice.")
        else:
            studies[id] = _given(study, folder)._replace(facts=_facts(study))
    if not studies:
        raise InputError(f"{table} has no studies below its header.")
    return studies


def _facts(study: StudyRows) -> StudyFacts:
    row, projection = study.rows[0], next((file.projection for file in study.images if file.projection), "")
    known = {name: row[name] for name in ("accession", "patient", "date", "station")}
    return StudyFacts(**known, sex=sex_named(row["sex"]), projection=projection, age=age_in_years(row["age"]))


def _given(study: StudyRows, folder: Path) -> GivenStudy:
    if study.has_other_views and not study.images:
        return GivenStudy(error=NO_FILM)
    files = [replace(file, path=str(folder / Path(file.path.replace("\\", "/")).expanduser())) for file in study.images]
    if stated := {file.path for file in files if file.view}:
        # Beside the columns frontal and lateral, one called `path` or `image` may repeat them, or name a folder.
        files = [file for file in files if file.view or not (file.path in stated or Path(file.path).is_dir())]
    return GivenStudy.checked(files, [OTHER_VIEW] if study.has_other_views else [])
