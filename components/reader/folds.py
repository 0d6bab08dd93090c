"""The folds of the training patients. Each of a reader's members leaves out one."""

from collections.abc import Sequence

from glve_cedt.components.data.records import Study
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import digest

FOLDS_OF_A_LONE_MEMBER = 5


def left_out_by(studies: Sequence[Study], members: int) -> list[list[Study]]:
    """For each member, the training studies that it never sees. Patients are dealt out, so the folds are even."""
    training = [study for study in studies if study.split == "train"]
    patients = sorted({study.person for study in training}, key=lambda person: (person[0], digest(person[1])))
    fold_of = {person: place % _folds(members) for place, person in enumerate(patients)}
    return [[study for study in training if fold_of[study.person] == member] for member in range(members)]


def check_enough_patients(training: Sequence[Study], members: int) -> None:
    if (patients := len({study.person for study in training})) < max(2, members):
        raise InputError(
            f"Each of the reader's {members} members leaves out other patients, and the training split has {patients}. "
            "Add patients, lower reader.members, or train without a reader: --variant glve-cedt."
        )


def _folds(members: int) -> int:
    return members if members > 1 else FOLDS_OF_A_LONE_MEMBER
