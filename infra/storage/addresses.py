"""A source is named by a local path or an S3 address."""

from pathlib import Path

SCHEME = "s3://"


def is_s3(uri: str | Path) -> bool:
    return str(uri).lower().startswith(SCHEME)


def is_missing(source: str) -> bool:
    """Whether it is a path that this machine doesn't have. An S3 address is not looked up."""
    return not is_s3(source) and not Path(source).expanduser().exists()


def absolute(source: str) -> str:
    """The absolute path of a local file or folder. Anything else stays as it is."""
    return source if is_s3(source) or is_missing(source) else str(Path(source).expanduser().absolute())
