"""The studies that `glve predict` is given, in a table or under a folder, and decoding their files, each once.

Worker processes import this, so it must not import PyTorch.
"""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from glve_cedt.components.data import table_io
from glve_cedt.components.data.cells import age_in_years, id_key, sex_named
from glve_cedt.components.data.datasets.listing import walk
from glve_cedt.components.data.datasets.own_table import IMAGE_COLUMNS, StudyRows, normalise_dates, study_rows
from glve_cedt.components.data.datasets.parsed import ImageFile
from glve_cedt.components.data.images.dicom_headers import (
    Film,
    StudyFacts,
    Withdrawn,
    are_laterals,
    read_header,
    revision_of,
    select_films,
)
from glve_cedt.components.data.images.loading import SUFFIXES, load_radiograph, read_image_bytes
from glve_cedt.components.data.images.radiograph import Radiograph
from glve_cedt.components.data.images.views import are_two_views, check_image_count, lateral_odds, thumbnail
from glve_cedt.components.data.parallel import map_in_processes
from glve_cedt.components.inference.study_images import Decoder, GivenImage, PreparedStudy
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import digest, printable
from glve_cedt.infra.storage.workspace import Workspace

FACT_COLUMNS: dict[str, Sequence[str]] = {
    "patient": table_io.PATIENT_HEADERS,
    "accession": table_io.ACCESSION_HEADERS,
    "date": table_io.DATE_HEADERS,
    "station": table_io.STATION_HEADERS,
    "sex": table_io.SEX_HEADERS,
    "age": table_io.AGE_HEADERS,
}
NO_FILM = "The table calls none of its images a frontal or lateral chest radiograph."
OTHER_VIEW = "An image was left out, which is no frontal or lateral chest radiograph."
TWO_PATIENTS = "Its rows name different patients. Give each patient's study an id of its own."

PAIRED = (
    "Two pictures were read as one study, only because they are a frontal and a lateral view alone in a folder. "
    "If they are of two patients, list them apart with --studies."
)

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


def read_study_list(table: Path | table_io.FrameTable) -> Studies:
    """Paths are relative to the table's file or, for a DataFrame, to the current folder."""
    folder = table.parent if isinstance(table, Path) else Path()
    optional = FACT_COLUMNS | IMAGE_COLUMNS
    rows = table_io.read_table(table, {"id": table_io.ID_HEADERS, **optional}, optional)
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


def find_studies(folder: Path, input_check: bool) -> Studies:
    """A DICOM study's id is its Study Instance UID, and a picture's its path below the folder."""
    files = [path for path in walk(folder, Workspace.current()) if path.name.upper() != "DICOMDIR"]
    dicom: dict[str, list[Film]] = defaultdict(list)
    pictures: dict[Path, list[Path]] = defaultdict(list)
    others: Counter[str] = Counter()
    for path, header in zip(files, map_in_processes(read_header, files, "Looking for studies"), strict=True):
        if header:
            dicom[header.study or _id_without_uid(path, folder)].append(Film(str(path), header))
        elif path.suffix.lower() in SUFFIXES:
            pictures[path.parent].append(path)
        else:
            others[path.suffix.lower() or "no ending"] += 1
    if others:
        counts = ", ".join(f"{count} files ({kind})" for kind, count in others.items())
        log.info("Passed over, as no images: %s.", counts)
    studies = {id: _dicom_study(study_files, input_check) for id, study_files in dicom.items()}
    studies |= _picture_studies(pictures, folder, taken=dicom)
    if not studies:
        raise InputError(f"{folder} holds no images. Name a folder with PNG, JPEG or DICOM files, at any depth.")
    return dict(sorted(studies.items()))


def _id_without_uid(path: Path, folder: Path) -> str:
    """The id is a hash of the path and not the path itself, since exports name their folders after patients."""
    id = f"file-{digest(path.relative_to(folder).as_posix())}"
    log.warning("%s gives no Study Instance UID, so its id is %s.", path, id)
    return id


def _dicom_study(files: Sequence[Film], input_check: bool) -> GivenStudy:
    selection = select_films(files, input_check)
    facts = StudyFacts(files[0].header.study)
    if error := selection.error:
        return GivenStudy(error=str(error), facts=facts, is_withdrawn=isinstance(error, Withdrawn))
    # A day's export may have only the late lateral of a study, which must not replace the reading of its frontal.
    is_part = not selection.left_out and are_laterals(selection.films)
    revision = "" if is_part else revision_of(selection.films)
    return GivenStudy([ImageFile(film.path) for film in selection.films], facts=facts, revision=revision)


def _picture_studies(pictures: dict[Path, list[Path]], folder: Path, taken: Container[str]) -> Studies:
    """Each picture is a study, except that two alone in a subfolder may be one. Their views are found out later."""

    def id_of(path: Path) -> str:
        name = path.relative_to(folder).as_posix()
        return f"./{name}" if name in taken else name

    studies = {}
    for parent, paths in pictures.items():
        files = [ImageFile(str(path)) for path in paths]
        if len(paths) == 2 and parent != folder:
            studies[id_of(parent)] = GivenStudy(files, warnings=[PAIRED], ids_if_apart=list(map(id_of, paths)))
        else:
            studies |= {id_of(path): GivenStudy([file]) for path, file in zip(paths, files, strict=True)}
    return studies


class Decoded(NamedTuple):
    id: str
    given: GivenStudy
    study: PreparedStudy | InputError


def decode(decoder: Decoder, entry: tuple[str, GivenStudy]) -> list[Decoded]:
    """One study or, for two pictures that turn out not to be a frontal and a lateral view, two."""
    id, given = entry
    loaded: dict[str, Radiograph] = {}
    studies = {id: given}
    if given.ids_if_apart:
        with suppress(InputError):  # it is raised again below, for that picture alone
            for file in given.files:
                loaded[file.path] = load_radiograph(file.path)
        odds = [lateral_odds(thumbnail(picture.image)) for picture in loaded.values()]
        if len(odds) < len(given.files) or not are_two_views(odds):
            studies = given.apart()
    return [Decoded(id, study, _prepared(decoder, id, study, loaded)) for id, study in studies.items()]


def _prepared(
    decoder: Decoder, id: str, given: GivenStudy, loaded: dict[str, Radiograph]
) -> PreparedStudy | InputError:
    if given.error:
        return Withdrawn(given.error) if given.is_withdrawn else InputError(given.error)
    images = [GivenImage(loaded.get(file.path, file.path), file.view) for file in given.files]
    try:
        study = decoder(images)
    except InputError as error:
        return type(error)(str(error))  # without its traceback, which holds the decoded images
    return study._replace(id=id, facts=given.facts.or_else(study.facts))
