"""What is learned: the findings of the reader and the writer, and the fold that each member of the reader holds out."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from glve_cedt.components.data.records import Study, not_absent
from glve_cedt.components.data.truth import NO_FINDING, truth_of
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import digest

# A finding is learned if it has this share of a data set's training studies, or this many of all.
MIN_SHARE = 0.01
MIN_POSITIVES = 20
LONE_FOLD = 0.2  # the share of each data set's patients that a single member leaves out

Patients = frozenset[tuple[str, str]]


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


def pretraining_patients(studies: Iterable[Study], held_out: float) -> Patients:
    """ChestX-ray14's training patients, less the share that is `held_out` from pretraining to set thresholds.

    That depends on each patient alone, so a later run knows whom a registered extractor has not seen.
    """
    patients = {study.person for study in studies if study.kind == "chestxray14" and study.split == "train"}
    return frozenset(person for person in patients if int(digest("pretraining", person)[:8], 16) / 2**32 >= held_out)


def left_out_by(studies: Sequence[Study], members: int, seen_before: Patients = frozenset()) -> list[list[Study]]:
    """For each member, the training studies on which no part of it is trained.

    The patients that its starting weights have not `seen_before` are dealt out, so the folds are even.
    """
    training = [study for study in studies if study.split == "train"]
    patients = sorted({study.person for study in training}, key=lambda person: (person[0], digest(person[1])))
    unseen = [person for person in patients if person not in seen_before]
    folds = [set(unseen[member::members]) for member in range(members)]
    if members == 1:
        folds = [set()]
        for system, count in Counter(system for system, _ in patients).items():
            folds[0].update([person for person in unseen if person[0] == system][: math.ceil(LONE_FOLD * count)])
    return [[study for study in training if study.person in fold] for fold in folds]


def check_enough_patients(training: Sequence[Study], members: int, seen_before: Patients = frozenset()) -> None:
    patients = len({study.person for study in training} - seen_before)
    if patients < max(2, members):
        raise InputError(
            f"Each of the reader's {members} members leaves out other patients, and the training split has {patients} "
            "that are new to it. Add patients, lower reader.members, or train without a reader: --variant glve-cedt."
        )
