"""Patients and pictures that training would share with the studies that judge it."""

from collections.abc import Sequence
from itertools import compress

from glve_cedt.components.data.images.likeness import same_picture_groups
from glve_cedt.components.data.records import SPLITS, Exclusion, Study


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
            if other.person[0] != study.person[0] and first_of_person.get(study.person, study).split == study.split:
                first_of_person[study.person] = other
    for at, study in enumerate(studies):
        if at not in left_out and (first := first_of_person.get(study.person, study)).split != study.split:
            left_out[at] = Exclusion(study.id, "patient in another split", f"The patient of {_name(first, study)}.")
    return left_out


def already_seen(studies: Sequence[Study], seen: Sequence[Study], tables_share_patients: bool) -> list[bool]:
    """For each study, whether its patient or one of its pictures is among `seen`.

    Two tables of studies may come from one hospital, or from two that number their patients alike.
    """

    def person(study: Study) -> tuple[str, str]:
        return study.kind, study.patient.casefold()

    pictures = _pictures([*studies, *seen])
    seen_pictures = {picture for own in pictures[len(studies) :] for picture in own}
    files = {image.sha256 for study in seen for image in study.images}  # all that manifests of format 1 have
    people = {person(study) for study in seen if tables_share_patients or study.kind != "studies"}
    found = [
        not seen_pictures.isdisjoint(own) or any(image.sha256 in files for image in study.images)
        for study, own in zip(studies, pictures, strict=False)
    ]
    by_picture = {study.person for study in compress(studies, found)}
    return [study.person in by_picture or person(study) in people for study in studies]


def _pictures(studies: Sequence[Study]) -> list[list[int]]:
    """For each image of each study, a number that its copies share."""
    signatures = [image.signature or image.sha256.encode() for study in studies for image in study.images]
    groups = iter(same_picture_groups(signatures))
    return [[next(groups) for _ in study.images] for study in studies]


def _name(other: Study, study: Study) -> str:
    return f"{other.id} ({other.split}{f' of {other.dataset}' * (other.dataset != study.dataset)})"
