"""Which split a patient belongs to."""

import hashlib
import heapq
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from glve_cedt.components.data.cells import patient_id
from glve_cedt.components.data.records import Study
from glve_cedt.components.data.table_io import ID_HEADERS, SPLIT_HEADERS, read_table
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.privacy import private_log

# With this salt even patients 1 to 10 fill all three splits. Changing it would move test patients into training.
SALT = "split-78"
ALL = "all"  # the split of studies that have none, or that are scored together whatever their own
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
STUDY_HEADERS = ("id", "study id", "uid", "study", "image index", *ID_HEADERS)


def hash_split(patient: str, train: int = 7, val: int = 1, test: int = 2) -> str:
    """A split that depends on the patient alone, so that no other data can move it."""
    shares = ["train"] * train + ["val"] * val + ["test"] * test
    return shares[_hash(SALT, patient) % len(shares)]


def is_reserved(patient: str, share: float) -> bool:
    """Whether a validation patient is kept back for the gate. Like the split, it depends on the patient alone."""
    return reserve_rank(patient) < share


def reserve_rank(patient: str) -> float:
    """From 0 to 1. Patients are kept back for the gate in this order."""
    return _hash("gate", patient.casefold()) / 2**64


def stable_sample(studies: Sequence[Study], count: int | None) -> list[Study]:
    """At most `count` studies, in their order. A hash of the patient chooses them, so new data moves few."""
    if count is None or count >= len(studies):
        return list(studies)
    ranks = {person: _hash("sample", person[1]) for person in {study.person for study in studies}}
    chosen = heapq.nsmallest(count, range(len(studies)), key=lambda index: ranks[studies[index].person])
    return [studies[index] for index in sorted(chosen)]


def patient_ids(cells: Sequence[str]) -> list[str]:
    """Write P01 and p01 in their commoner spelling. Folding the case of every id would change the patients' splits."""
    ids = [patient_id(cell) for cell in cells]
    counts = Counter(ids)
    commonest_first = sorted(counts, key=lambda id: (-counts[id], id))
    usual = {id.casefold(): id for id in reversed(commonest_first)}
    return [usual[id.casefold()] for id in ids]


def split_named(word: object, where: str) -> str:
    if split := SPLIT_NAMES.get(str(word).strip().lower()):
        return split
    private_log.warning("The split is given as %r.", word)
    raise InputError(f"{where} has an unknown split. Use train, val or test.")


def read_split_table(path: Path) -> dict[str, str]:
    splits: dict[str, str] = {}
    for row in read_table(path, {"id": STUDY_HEADERS, "split": SPLIT_HEADERS}):
        split = split_named(row["split"], f"{path}, line {row.line}")
        if splits.setdefault(row["id"], split) != split:
            raise InputError(f"{path}, line {row.line} puts a study in both {splits[row['id']]} and {split}. Keep one.")
    return splits


def _hash(salt: str, patient: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{salt}:{patient}".encode()).digest()[:8])
