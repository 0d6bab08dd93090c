"""Matching patients between a user's own sources.

A table's ids are stored as they are, and a DICOM folder's as keyed hashes. Equal ids are the same patient. If a
source has its own numbering, the numbering's name is appended to its ids, so that they match no others.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from glve_cedt.components.data.records import OWN, Study
from glve_cedt.infra.storage.patient_key import patient_key, pseudonym
from glve_cedt.infra.storage.workspace import Workspace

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
