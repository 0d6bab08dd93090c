"""Which split a patient belongs to."""

import hashlib
import re
from pathlib import Path

from glve_cedt.components.data.sources.tables import read_table
from glve_cedt.infra.errors import InputError

# With this salt even patients 1 to 10 fill all three splits. Changing it would move test patients into training.
SALT = "split-78"
SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def hash_split(patient: str, train: int = 7, val: int = 1, test: int = 2) -> str:
    """A split that depends on the patient alone, so that no other data can move it."""
    shares = ["train"] * train + ["val"] * val + ["test"] * test
    return shares[int.from_bytes(hashlib.sha256(f"{SALT}:{patient}".encode()).digest()[:8]) % len(shares)]


def patient_id(cell: str) -> str:
    """007, 7 and 7.0 are one patient, so that a trip through a spreadsheet moves nobody to another split."""
    number = re.fullmatch(r"0*(\d+)(?:\.0+)?", cell)
    return number[1] if number else cell


def split_named(word: object, where: str) -> str:
    if split := SPELLINGS.get(str(word).strip().lower()):
        return split
    raise InputError(f"{where} has the split {word!r}. Use train, val or test.")


def read_split_table(path: Path) -> dict[str, str]:
    splits: dict[str, str] = {}
    for row in read_table(path, {"id": ("study id", "uid", "study", "image index"), "split": ("set", "subset")}):
        split = split_named(row["split"], f"{path}: {row['id']}")
        if splits.setdefault(row["id"], split) != split:
            raise InputError(f"{path} puts {row['id']} in both {splits[row['id']]} and {split}. Keep one.")
    return splits
