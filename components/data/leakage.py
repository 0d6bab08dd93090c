"""Finding patients and pictures that are both in the training data and in the held-out data.

In a user's own sources, a table's ids are stored as they are, and a DICOM folder's as keyed hashes. Equal ids are the
same patient. If a source has its own numbering, the numbering's name is appended to its ids, so that they match no
others.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from glve_cedt.components.data.images.scan import same_picture_groups
from glve_cedt.components.data.records import OWN, SPLITS, Exclusion, Study
from glve_cedt.infra.storage.workspace import Workspace, patient_key, pseudonym

BEFORE_NUMBERING = " @ "


def with_numbering(patient: str, numbering: str) -> str:
    return f"{patient}{BEFORE_NUMBERING}{numbering}" if numbering else patient


def numbering_of(patient: str) -> str:
    return patient.partition(BEFORE_NUMBERING)[2].casefold()


def hashed_patient(study: Study, key: bytes) -> str:
    """The patient's id as it would be stored for a DICOM folder."""
    if study.kind == "dicom":
        return study.patient
    id, _, numbering = study.patient.partition(BEFORE_NUMBERING)
    return with_numbering(pseudonym(key, id.casefold()), numbering)


def with_common_ids(studies: Sequence[Study], workspace: Workspace) -> list[Study]:
    """Give a table's patient the hashed id if they are also in a DICOM folder."""
    in_folders = {study.patient for study in studies if study.kind == "dicom"}
    if not in_folders or not any(study.kind == "studies" for study in studies):
        return list(studies)
    key = patient_key(workspace)
    joined = []
    for study in studies:
        hashed = hashed_patient(study, key) if study.kind == "studies" else ""
        joined.append(replace(study, patient=hashed) if hashed in in_folders else study)
    return joined


class OwnPatients:
    """The patients of a user's own sources that a model has seen."""

    def __init__(self, ids: Iterable[str], key: bytes | None) -> None:
        """`key` is needed if the model's ids, or those that will be looked up, are hashed."""
        self.key = key
        self.ids = {id.casefold() for id in ids}
        # If all of the model's sources had a numbering, a new source without one may use any of those numberings.
        if all(BEFORE_NUMBERING in id for id in self.ids):
            self.ids |= {id.partition(BEFORE_NUMBERING)[0] for id in self.ids}

    def __contains__(self, study: Study) -> bool:
        return any(id.casefold() in self.ids for id in own_ids(study, self.key))


def is_own(study: Study) -> bool:
    return study.person[0] == OWN


def own_ids(study: Study, key: bytes | None) -> list[str]:
    if not is_own(study):
        return []
    return [study.patient, hashed_patient(study, key)] if key else [study.patient]


def leaks(studies: Sequence[Study], by_patient: bool = True) -> dict[int, Exclusion]:
    """The studies to exclude, by index. A patient or picture in two splits stays in the later of train, val and test.

    If two data sets share a picture, their two patients are one person, whose other studies are excluded too.
    """
    order = sorted(
        range(len(studies)), key=lambda i: (-SPLITS.index(studies[i].split), studies[i].dataset, studies[i].id)
    )
    pictures = _pictures([studies[index] for index in order])
    first_with_picture: dict[int, Study] = {}
    first_of_person: dict[tuple[str, str], Study] = {}
    left_out = {}
    for index, study_pictures in zip(order, pictures, strict=True):
        study = studies[index]
        holders = [first_with_picture.setdefault(picture, study) for picture in study_pictures]
        if by_patient:
            first_of_person.setdefault(study.person, study)
        if other := next((holder for holder in holders if holder.split != study.split), None):
            left_out[index] = Exclusion(study.id, "duplicate image", f"The same as in {_name(other, study)}.")
            if other.dataset != study.dataset and first_of_person.get(study.person, study).split == study.split:
                first_of_person[study.person] = other
    for index, study in enumerate(studies):
        first = first_of_person.get(study.person, study)
        if index not in left_out and first.split != study.split:
            left_out[index] = Exclusion(study.id, "patient in another split", f"The patient of {_name(first, study)}.")
    return left_out


def already_seen(studies: Sequence[Study], seen: Sequence[Study], workspace: Workspace) -> list[bool]:
    """For each study, whether its patient or one of its pictures is among `seen`."""
    pictures = _pictures([*studies, *seen])
    seen_pictures = set().union(*pictures[len(studies) :])
    seen_files = {image.sha256 for study in seen for image in study.images}  # format 1 has no signatures
    people = {study.person for study in seen}
    for study, study_pictures in zip(studies, pictures, strict=False):
        if not seen_pictures.isdisjoint(study_pictures) or any(image.sha256 in seen_files for image in study.images):
            people.add(study.person)
    needs_key = any(map(is_own, studies)) and any(study.kind == "dicom" for study in (*studies, *seen))
    key = patient_key(workspace) if needs_key else None
    own_patients = OwnPatients((id for study in seen for id in own_ids(study, key)), key)
    return [study.person in people or study in own_patients for study in studies]


def _pictures(studies: Sequence[Study]) -> list[list[int]]:
    """For each image of each study, a number that its copies share."""
    signatures = [image.signature or image.sha256.encode() for study in studies for image in study.images]
    groups = iter(same_picture_groups(signatures))
    return [[next(groups) for _ in study.images] for study in studies]


def _name(other: Study, study: Study) -> str:
    place = other.split if other.dataset == study.dataset else f"{other.split} of {other.dataset}"
    return f"{other.id} ({place})"
