"""The checksums that travel with a model's files. Damaged weights load without an error, and give wrong answers."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.descriptions import read_description, write_description
from glve_cedt.infra.storage.files import digest, folder_checksums

FORMAT_VERSION = 1
CHECKSUMS_FILE = "checksums.json"
PROBE_FILE = "probe.json"  # its last digits depend on the processor, so it is no part of a model's identity


@dataclass(frozen=True)
class Checksums:
    sha256: dict[str, str]  # by each file's path in the folder

    @classmethod
    def of(cls, folder: Path) -> "Checksums":
        """Hash the folder's files, except hidden ones such as the .DS_Store that a file manager leaves behind."""
        found = folder_checksums(folder)
        names = sorted(found.keys() - {CHECKSUMS_FILE})
        return cls({name: found[name] for name in names if "/." not in f"/{name}"})

    @property
    def without_probe(self) -> dict[str, str]:
        return {name: checksum for name, checksum in self.sha256.items() if name != PROBE_FILE}

    @property
    def fingerprint(self) -> str:
        """The identity of the model version. It equals the output digest of the step that wrote the files."""
        return digest(self.without_probe)

    def save(self, folder: Path) -> None:
        write_description(folder / CHECKSUMS_FILE, self, FORMAT_VERSION)


def checked(folder: Path) -> Checksums:
    """Return the folder's checksums. Refuse the folder if a file differs from its stored checksum."""
    found = Checksums.of(folder)
    if (folder / CHECKSUMS_FILE).exists():
        with read_description(folder / CHECKSUMS_FILE, Checksums, FORMAT_VERSION) as stored:
            wrong = [name for name, checksum in stored.sha256.items() if found.sha256.get(name) != checksum]
        if wrong:
            raise InputError(
                f"{folder / wrong[0]} is missing, damaged or of another model: it fails its checksum. "
                "Copy or export the model again."
            )
    return found


def copy_checked_files(source: Path, target: Path) -> None:
    """Copy the files that the folder's fingerprint covers, and no others."""
    for name in checked(source).without_probe:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, target / name)
