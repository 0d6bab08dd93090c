"""The studies under a folder that `glve predict` is given: DICOM files by their study, and pictures one by one."""

import logging
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from pathlib import Path

from glve_cedt.components.data.images import dicom_headers
from glve_cedt.components.data.images.dicom_headers import NO_ID, OTHER_BODY_PART, Header, read_header
from glve_cedt.components.data.images.loading import SUFFIXES
from glve_cedt.components.data.images.views import is_other_view
from glve_cedt.components.data.ingestion.listing import walk
from glve_cedt.components.data.ingestion.parsed import ImageFile, preference
from glve_cedt.components.data.parallel import map_in_processes
from glve_cedt.components.data.study_facts import StudyFacts
from glve_cedt.components.serving.batch.study_list import GivenStudy, Studies
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import digest
from glve_cedt.infra.storage.workspace import Workspace

MAX_IMAGES = 12  # At most this many images of a DICOM study are opened, in the order of preference.
PAIRED = (
    "Two pictures were read as one study, only because they are a frontal and a lateral view alone in a folder. "
    "If they are of two patients, list them apart with --studies."
)

log = logging.getLogger(__name__)


def find_studies(folder: Path, input_check: bool) -> Studies:
    """A DICOM study's id is its Study Instance UID, and a picture's its path below the folder."""
    files = [path for path in walk(folder, Workspace.current()) if path.name.upper() != "DICOMDIR"]
    dicom: dict[str, list[tuple[Path, Header]]] = defaultdict(list)
    pictures: dict[Path, list[Path]] = defaultdict(list)
    others: Counter[str] = Counter()
    for path, header in zip(files, map_in_processes(read_header, files, "Looking for studies"), strict=True):
        if header:
            dicom[header.study or _id_without_uid(path, folder)].append((path, header))
        elif path.suffix.lower() in SUFFIXES:
            pictures[path.parent].append(path)
        else:
            others[path.suffix.lower() or "no ending"] += 1
    if others:
        counts = ", ".join(f"{count} files ({kind})" for kind, count in others.items())
        log.info("Passed over, as no images: %s.", counts)
    studies = {id: dicom_study(study_files, input_check) for id, study_files in dicom.items()}
    studies |= _picture_studies(pictures, folder, taken=dicom)
    if not studies:
        raise InputError(f"{folder} holds no images. Name a folder with PNG, JPEG or DICOM files, at any depth.")
    return dict(sorted(studies.items()))


def _id_without_uid(path: Path, folder: Path) -> str:
    """The id is a hash of the path and not the path itself, since exports name their folders after patients."""
    id = f"file-{digest(path.relative_to(folder).as_posix())}"
    log.warning("%s gives no Study Instance UID, so its id is %s.", path, id)
    return id


def dicom_study(files: Sequence[tuple[Path, Header]], input_check: bool) -> GivenStudy:
    allowed = ("", NO_ID) if input_check else ("", NO_ID, OTHER_BODY_PART)
    films = [(path, header) for path, header in files if header.skipped in allowed]
    if not films:
        reasons = {": ".join(filter(None, (header.skipped, header.detail.rstrip(".")))) for _, header in files}
        return GivenStudy(error=f"None of its files is a readable chest radiograph ({'; '.join(sorted(reasons))}).")
    if dicom_headers.of_different_patients(header for _, header in films):
        return GivenStudy(error="Its files name different patients. Export it again.")
    usable = [(path, header) for path, header in films if not is_other_view(header.view)]
    if not usable:
        return GivenStudy(error="It has neither a frontal nor a lateral view.")
    usable.sort(key=lambda film: (preference(film[1].view), film[1].order))
    without_copies = {(header.order, header.view): path for path, header in usable}
    return GivenStudy(
        [ImageFile(str(path)) for path in without_copies.values()][:MAX_IMAGES], facts=StudyFacts(usable[0][1].study)
    )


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
