"""A source is named by a local path or an S3 address."""

from pathlib import Path

SCHEME = "s3://"


def is_s3(uri: str | Path) -> bool:
    return str(uri).lower().startswith(SCHEME)


def is_missing(source: str) -> bool:
    """Tell whether `source` is a local path that doesn't exist. An S3 address is not looked up."""
    return not is_s3(source) and not Path(source).expanduser().exists()


def absolute(source: str) -> str:
    """Make the path of an existing local file or folder absolute. Anything else stays as it is."""
    return source if is_s3(source) or is_missing(source) else str(Path(source).expanduser().absolute())
