"""The studies under a folder that `glve predict` is given: DICOM files by their study, and pictures one by one."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from glve_cedt.components.data.images.dicom_headers import NO_ID, OTHER_BODY_PART, Header, read_header
from glve_cedt.components.data.images.loading import SUFFIXES, load_image
from glve_cedt.components.data.images.view_classifier import lateral_odds, thumbnail
from glve_cedt.components.data.images.views import DOUBT
from glve_cedt.components.data.parallel import map_in_processes, map_in_threads
from glve_cedt.components.data.parsed import OTHER_VIEW, ImageFile, preference
from glve_cedt.components.data.sources.listing import walk
from glve_cedt.components.serving.study_list import Studies
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.workspace import Workspace

MAX_IMAGES = 12  # of one DICOM study that are opened, in the order of preference

log = logging.getLogger(__name__)


def find_studies(folder: Path, input_check: bool) -> Studies:
    """A DICOM study's id is its Study Instance UID, and any other's its path below the folder."""
    files = [path for path in walk(folder, Workspace.current()) if path.name.upper() != "DICOMDIR"]
    dicom: dict[str, list[tuple[Path, Header]]] = defaultdict(list)
    pictures: dict[Path, list[Path]] = defaultdict(list)
    others: Counter[str] = Counter()
    for path, header in zip(files, map_in_processes(read_header, files, "Looking for studies"), strict=True):
        if header:
            dicom[header.study or path.relative_to(folder).as_posix()].append((path, header))
        elif path.suffix.lower() in SUFFIXES:
            pictures[path.parent].append(path)
        else:
            others[path.suffix.lower() or "no ending"] += 1
    if others:
        log.info(
            "Passed over, as no images: %s.", ", ".join(f"{count} files ({kind})" for kind, count in others.items())
        )
    studies: Studies = {id: _dicom_study(own, input_check) for id, own in dicom.items()}
    pairs = [parent for parent, own in pictures.items() if len(own) == 2 and parent != folder]
    is_study = dict(
        zip(pairs, map_in_threads(_are_two_views, [pictures[one] for one in pairs], "Pairing views"), strict=True)
    )
    for parent, own in pictures.items():
        for name, paths in [(parent, own)] if is_study.get(parent) else [(path, [path]) for path in own]:
            studies[name.relative_to(folder).as_posix()] = [ImageFile(str(path)) for path in paths]
    if not studies:
        raise InputError(f"{folder} holds no images. Name a folder with PNG, JPEG or DICOM files, at any depth.")
    return dict(sorted(studies.items()))


def _dicom_study(files: Sequence[tuple[Path, Header]], input_check: bool) -> list[ImageFile] | InputError:
    allowed = ("", NO_ID) if input_check else ("", NO_ID, OTHER_BODY_PART)
    films = [(path, header) for path, header in files if header.skipped in allowed]
    if not films:
        reasons = {": ".join(filter(None, (header.skipped, header.detail.rstrip(".")))) for _, header in files}
        return InputError(f"{files[0][0]} is not a readable chest radiograph ({'; '.join(sorted(reasons))}).")
    if len({header.patient for _, header in films}) > 1:
        return InputError(f"{films[0][0]} and the other files of its study name different patients. Export it again.")
    if not (usable := [film for film in films if not OTHER_VIEW.search(film[1].view)]):
        return InputError(f"{films[0][0]} is neither a frontal nor a lateral view.")
    usable.sort(key=lambda film: (preference(film[1].view), film[1].order))
    once = {(header.order, header.view) if header.order else path: path for path, header in usable}  # of copies
    return [ImageFile(str(path)) for path in once.values()][:MAX_IMAGES]


def _are_two_views(paths: Sequence[Path]) -> bool:
    """Two pictures alone in a folder are one study only if they clearly are a frontal and a lateral view."""
    try:
        odds = sorted(lateral_odds(thumbnail(load_image(path))) for path in paths)
    except InputError:
        return False
    return odds[0] < 0 < odds[1] and odds[1] - odds[0] >= 2 * DOUBT
