"""Descriptions that both glve-cedt and its users write. What a user has added in MLflow's UI stays."""

import re
from collections.abc import Collection

from glve_cedt.infra.storage.files import digest

WRITTEN = "written_lines"  # a tag: short hashes of the lines that glve-cedt wrote last
MAX_DESCRIPTION = 5000  # characters, in MLflow's database
SAME_START = 10  # characters


def with_notes(current: str, written: str | None, new: str, rest: str = "") -> tuple[str, str]:
    """Return the `new` description below the user's lines of the `current` one, and the next value of WRITTEN.

    Our text gives way if both don't fit, and then ends with `rest`.
    """
    lines = [line.strip() for line in (new + rest).splitlines() if line.strip()]
    theirs = [line for line in current.splitlines() if not _is_ours(line.strip(), written, lines)]
    notes = re.sub(r"\n{3,}", "\n\n", "\n".join(theirs).strip("\n"))
    notes = f"{notes}\n\n" if notes.strip() else ""
    if len(notes + new) > MAX_DESCRIPTION:
        new = new[: max(0, MAX_DESCRIPTION - len(notes + rest))].rpartition("\n")[0] + rest
    return (notes + new)[:MAX_DESCRIPTION], " ".join(dict.fromkeys(_hash(line.strip()) for line in new.splitlines()))


def _is_ours(line: str, written: str | None, new_lines: Collection[str]) -> bool:
    """Earlier releases kept no hashes. Their lines are known by starting like one of today's."""
    if not line:
        return False
    if written is None:
        return any(line[:SAME_START] == other[:SAME_START] for other in new_lines)
    return line in new_lines or _hash(line) in written.split()


def _hash(line: str) -> str:
    return digest(line)[:6]
