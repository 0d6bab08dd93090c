"""The studies under a folder that `glve predict` is given: DICOM files by their study, and pictures one by one."""

import logging
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from pathlib import Path

from glve_cedt.components.data.images.dicom_headers import read_header
from glve_cedt.components.data.images.films import Film, Withdrawn, are_laterals, revision_of, select_films
from glve_cedt.components.data.images.loading import SUFFIXES
from glve_cedt.components.data.ingestion.listing import walk
from glve_cedt.components.data.ingestion.parsed import ImageFile
from glve_cedt.components.data.parallel import map_in_processes
from glve_cedt.components.data.study_facts import StudyFacts
from glve_cedt.components.serving.batch.study_list import GivenStudy, Studies
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import digest
from glve_cedt.infra.storage.workspace import Workspace

PAIRED = (
    "Two pictures were read as one study, only because they are a frontal and a lateral view alone in a folder. "
    "If they are of two patients, list them apart with --studies."
)

log = logging.getLogger(__name__)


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
