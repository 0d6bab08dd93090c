"""Failures that a user can act on. Each is shown as one message, with no traceback."""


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
