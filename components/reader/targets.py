"""What is learned: the findings of the reader and the writer, and the fold that each member of the reader holds out."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from glve_cedt.components.data.labels import not_absent
from glve_cedt.components.data.records import Study
from glve_cedt.components.data.truth import NO_FINDING, truth_of
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import digest

# A finding is learned if it has this share of a data set's training studies, or this many of all.
MIN_SHARE = 0.01
MIN_POSITIVES = 20
FOLDS_OF_A_LONE_MEMBER = 5


def report_findings(studies: Sequence[Study]) -> tuple[str, ...]:
    """The findings that the reports state often enough for a writer to learn their wording."""
    counts = Counter(finding for study in studies for finding in not_absent(study.report_labels))
    return tuple(name for name, count in sorted(counts.items()) if count >= MIN_SHARE * len(studies))


def learnable_findings(studies: Sequence[Study]) -> tuple[str, ...]:
    """The findings that are common enough in these training studies, and that at least one study is known to lack."""
    distinct = {labels for study in studies for labels in (study.labels, study.report_labels, study.impression_labels)}
    names = sorted({name for labels in distinct for name in not_absent(labels)} - {NO_FINDING})
    table = truth_of(studies, names)
    common = (table == 1).sum(axis=0) >= MIN_POSITIVES
    for rows in rows_by_dataset(studies).values():
        common |= (table[rows] == 1).sum(axis=0) >= MIN_SHARE * len(rows)
    return tuple(names[column] for column in np.flatnonzero(common & (table == 0).any(axis=0)))


def rows_by_dataset(studies: Sequence[Study]) -> dict[str, np.ndarray]:
    names = np.array([study.dataset for study in studies])
    return {name: np.flatnonzero(names == name) for name in dict.fromkeys(names.tolist())}


def left_out_by(studies: Sequence[Study], members: int) -> list[list[Study]]:
    """For each member, the training studies that it never sees. Patients are dealt out, so the folds are even."""
    training = [study for study in studies if study.split == "train"]
    patients = sorted({study.person for study in training}, key=lambda person: (person[0], digest(person[1])))
    folds = members if members > 1 else FOLDS_OF_A_LONE_MEMBER
    fold_of = {person: place % folds for place, person in enumerate(patients)}
    return [[study for study in training if fold_of[study.person] == member] for member in range(members)]


def check_enough_patients(training: Sequence[Study], members: int) -> None:
    patients = len({study.person for study in training})
    if patients < max(2, members):
        raise InputError(
            f"Each of the reader's {members} members leaves out other patients, and the training split has {patients}. "
            "Add patients, lower reader.members, or train without a reader: --variant glve-cedt."
        )
