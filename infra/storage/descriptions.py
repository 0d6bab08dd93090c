"""A dataclass as a JSON file with a format version, which describes the weights beside it."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import write_json

T = TypeVar("T")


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
