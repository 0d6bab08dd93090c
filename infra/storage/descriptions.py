"""The JSON files beside a model's weights: descriptions with a format version, and checksums.

Damaged weights load without an error and give wrong answers, so the checksums travel with the files.
"""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import digest, folder_checksums, write_json

T = TypeVar("T")

CHECKSUMS_FORMAT = 1
CHECKSUMS_FILE = "checksums.json"
PROBE_FILE = "probe.json"  # its last digits depend on the processor, so it is no part of a model's identity


def write_description(path: Path, description: Any, format_version: int) -> None:
    fields = TypeAdapter(type(description)).dump_python(description, mode="json")
    write_json(path, {"format_version": format_version, **fields})


@contextmanager
def read_description(
    path: Path, kind: type[T], format_version: int, upgrade: Callable[[dict[str, Any]], None] | None = None
) -> Iterator[T]:
    """Yield the description. Load the weights inside the block, so that a mismatch becomes an InputError too.

    `upgrade` changes the JSON of an earlier format into the current one's.
    """
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > format_version:
            raise InputError(f"{path.parent} was written by a later release of glve-cedt. Upgrade it.")
        if upgrade and stored["format_version"] < format_version:
            upgrade(stored)
        yield TypeAdapter(kind).validate_python(stored)
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} is missing or damaged, or doesn't fit the weights beside it.") from error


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
        write_description(folder / CHECKSUMS_FILE, self, CHECKSUMS_FORMAT)


def checked(folder: Path) -> Checksums:
    """Return the folder's checksums. Refuse the folder if a file differs from its stored checksum."""
    found = Checksums.of(folder)
    if (folder / CHECKSUMS_FILE).exists():
        with read_description(folder / CHECKSUMS_FILE, Checksums, CHECKSUMS_FORMAT) as stored:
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
