"""Failures that a user can act on. Each is shown as one message, with no traceback."""

import difflib
from collections.abc import Collection


class GlveError(Exception):
    """Something outside the input went wrong: a download, a server, the disk, Java."""

    exit_status = 1


class InputError(GlveError, ValueError):
    """Bad input. The message names the file, the cause and the way out."""

    exit_status = 2


class Refused(GlveError):
    """A gate refused a model."""

    exit_status = 3


def one_line(error: BaseException) -> str:
    """The start of a library's message, to quote in one of ours."""
    return " ".join(str(error).split())[:300]


def typed_line(error: BaseException) -> str:
    """`one_line` after the error's type, for code that may fail in any way."""
    return f"{type(error).__name__}: {one_line(error)}"


def one_of(typed: object, names: Collection[str], kind: str) -> str:
    """Return the name that matches `typed`, ignoring letter case and dashes. An error suggests the nearest."""
    plain = {name.replace("-", "_"): name for name in names}
    wanted = str(typed).strip().lower().replace("-", "_")
    if wanted in plain:
        return plain[wanted]
    in_a_section = [name for name in reversed(plain) if name.endswith(f".{wanted}")]  # train.epochs for epochs
    nearest = in_a_section or difflib.get_close_matches(wanted, plain)
    hint = f"Did you mean {plain[nearest[0]]}?" if nearest else f"Choose from: {', '.join(names)}."
    raise InputError(f"Unknown {kind} '{typed}'. {hint}")
