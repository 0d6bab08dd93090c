"""Patients and pictures that training would share with the studies that judge it."""

from collections.abc import Sequence
from itertools import compress

from glve_cedt.components.data.images.likeness import same_picture_groups
from glve_cedt.components.data.patients import OwnPatients, is_own
from glve_cedt.components.data.records import SPLITS, Exclusion, Study
from glve_cedt.infra.storage.patient_key import patient_key
from glve_cedt.infra.storage.workspace import Workspace


def leaks(studies: Sequence[Study], by_patient: bool = True) -> dict[int, Exclusion]:
    """By position, the studies to leave out. What is in two splits stays in the later of train, val and test.

    A picture that two data sets share shows that their two patients are one, so that patient's other studies go too.
    """
    order = sorted(
        range(len(studies)), key=lambda at: (-SPLITS.index(studies[at].split), studies[at].dataset, studies[at].id)
    )
    pictures = _pictures([studies[at] for at in order])
    first_with_picture: dict[int, Study] = {}
    first_of_person: dict[tuple[str, str], Study] = {}
    left_out = {}
    for at, own in zip(order, pictures, strict=True):
        study = studies[at]
        holders = [first_with_picture.setdefault(picture, study) for picture in own]
        if by_patient:
            first_of_person.setdefault(study.person, study)
        if other := next((one for one in holders if one.split != study.split), None):
            left_out[at] = Exclusion(study.id, "duplicate image", f"The same as in {_name(other, study)}.")
            if other.dataset != study.dataset and first_of_person.get(study.person, study).split == study.split:
                first_of_person[study.person] = other
    for at, study in enumerate(studies):
        if at not in left_out and (first := first_of_person.get(study.person, study)).split != study.split:
            left_out[at] = Exclusion(study.id, "patient in another split", f"The patient of {_name(first, study)}.")
    return left_out


def already_seen(studies: Sequence[Study], seen: Sequence[Study], workspace: Workspace) -> list[bool]:
    """For each study, whether its patient or one of its pictures is among `seen`."""
    pictures = _pictures([*studies, *seen])
    seen_pictures = {picture for own in pictures[len(studies) :] for picture in own}
    files = {image.sha256 for study in seen for image in study.images}  # all that manifests of format 1 have
    found = [
        not seen_pictures.isdisjoint(own) or any(image.sha256 in files for image in study.images)
        for study, own in zip(studies, pictures, strict=False)
    ]
    people = {study.person for study in (*seen, *compress(studies, found))}
    needs_key = any(map(is_own, studies)) and any(study.kind == "dicom" for study in (*studies, *seen))
    own_patients = OwnPatients.of(seen, patient_key(workspace) if needs_key else None)
    return [study.person in people or study in own_patients for study in studies]


def _pictures(studies: Sequence[Study]) -> list[list[int]]:
    """For each image of each study, a number that its copies share."""
    signatures = [image.signature or image.sha256.encode() for study in studies for image in study.images]
    groups = iter(same_picture_groups(signatures))
    return [[next(groups) for _ in study.images] for study in studies]


def _name(other: Study, study: Study) -> str:
    return f"{other.id} ({other.split}{f' of {other.dataset}' * (other.dataset != study.dataset)})"
