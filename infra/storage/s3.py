"""S3 and servers like it. boto3 takes the address and credentials from the usual AWS_* variables."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.progress import track
from glve_cedt.infra.storage.files import SCHEME, atomic, digest, is_s3, remove
from glve_cedt.infra.storage.workspace import Workspace

ATTEMPTS = 8  # with the pauses between them, half a minute; AWS_MAX_ATTEMPTS overrides it
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 8.0  # seconds
TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
TRANSFERS = 8
LISTINGS = 5  # of a folder whose objects are deleted while they are fetched


class AccessDenied(InputError):
    pass


class NotFound(InputError):
    pass


class EmptyFolder(InputError):
    pass


@dataclass(frozen=True)
class StoredObject:
    uri: str
    size: int
    etag: str
    written: float  # in seconds since 1970


def list_objects(uri: str) -> list[StoredObject]:
    """List every object in the folder `uri`, at any depth, in order of name."""
    bucket, folder = _split(uri, as_folder=True)
    with _s3(uri) as client:
        items = [
            StoredObject(
                f"{SCHEME}{bucket}/{item['Key']}", item["Size"], item["ETag"], item["LastModified"].timestamp()
            )
            for page in client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=folder)
            for item in page.get("Contents", [])
            if not item["Key"].endswith("/")
        ]
    # Some tools mark a folder with an object of its name, with or without the slash.
    folders = {item.uri[:at] for item in items for at, character in enumerate(item.uri) if character == "/"}
    return [item for item in items if item.uri not in folders]


def exists(uri: str) -> bool:
    """Tell whether `uri` is an object, or a folder with something in it."""
    return bool(_object_at(uri) or _first_key(uri, as_folder=True))


def download(uri: str, path: Path) -> None:
    with _s3(uri) as client, atomic(path) as unfinished:
        client.download_file(*_split(uri), str(unfinished))


def upload(path: Path, uri: str) -> None:
    """Upload a file, or a folder's files under `uri`. An object appears whole or not at all."""
    if path.is_dir():
        for child in sorted(path.iterdir()):
            upload(child, f"{uri.rstrip('/')}/{child.name}")
        return
    with _s3(uri) as client, path.open("rb") as file:
        client.upload_fileobj(file, *_split(uri))


def share(path: Path, storage_uri: str | None, workspace: Workspace) -> str:
    """Copy a file of the workspace to S3, if that is in use. Return the address at which any worker finds it."""
    if not storage_uri:
        return str(path)
    uri = f"{storage_uri.rstrip('/')}/{path.relative_to(workspace.root).as_posix()}"
    if not exists(uri):
        upload(path, uri)
    return uri


def delete(uri: str) -> None:
    """Delete one object or, only if `uri` ends in a slash, a whole folder."""
    targets = [item.uri for item in list_objects(uri)] if uri.endswith("/") else [uri]
    for target in targets:
        bucket, key = _split(target)
        with _s3(target) as client:
            client.delete_object(Bucket=bucket, Key=key)


def local_copy(source: str | Path, workspace: Workspace) -> Path:
    """Return a local path for `source`. An S3 object or folder is mirrored in the cache, fetching only changes."""
    if not is_s3(source):
        path = Path(source).expanduser()
        if not str(source) or not path.exists():
            raise InputError(f"{source or 'An empty path'} doesn't exist. Check the path.")
        return path.resolve()

    uri = str(source)
    cache = _cache(uri, workspace)
    if item := _object_at(uri):
        return _refresh(item, cache)
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / "folders.lock"):
        for _ in range(LISTINGS - 1):
            items = list_objects(uri)
            with suppress(NotFound):  # as when another machine has merged files of the prediction log
                return _refresh_folder(uri, items, cache)
        return _refresh_folder(uri, list_objects(uri), cache)


def mirror_of(uri: str, workspace: Workspace) -> Path:
    """The path that `local_copy` fetches to."""
    return _cached_path(uri, _cache(uri, workspace))


def _cache(uri: str, workspace: Workspace) -> Path:
    with _s3(uri) as client:
        return workspace.cache / "s3" / digest(client.meta.endpoint_url)


def _refresh_folder(uri: str, items: list[StoredObject], cache: Path) -> Path:
    if not items:
        raise EmptyFolder(f"{uri} doesn't exist, as an object or as a folder. Check the address.")
    folder, wanted = _cached_path(uri, cache), {_cached_path(item.uri, cache) for item in items}
    for path in folder.rglob("[!.]*"):
        if path not in wanted and path.is_file():
            path.unlink()
    with ThreadPoolExecutor(TRANSFERS) as pool:
        for _ in track(pool.map(lambda item: _refresh(item, cache), items), f"Fetching {uri}", len(items)):
            pass
    return folder


def _refresh(item: StoredObject, cache: Path) -> Path:
    path = _cached_path(item.uri, cache)
    stamp = cache / "etags" / digest(*_split(item.uri))
    if path.is_file() and path.stat().st_size == item.size and stamp.exists() and stamp.read_text() == item.etag:
        return path
    if path.is_dir():  # a folder on S3 has been replaced by a file
        remove(path)
    for parent in path.parents:
        if parent.is_file():  # a file on S3 has been replaced by a folder
            remove(parent)
    download(item.uri, path)
    stamp.parent.mkdir(exist_ok=True)
    stamp.write_text(item.etag)
    return path


def _cached_path(uri: str, cache: Path) -> Path:
    parts = "/".join(_split(uri)).split("/")
    if ".." in parts:
        raise InputError(f"{uri} has '..' in its name, which would leave the cache folder. Rename the object.")
    return cache.joinpath("objects", *parts)


def _object_at(uri: str) -> StoredObject | None:
    """Return the object at `uri`, or None if that is a folder or doesn't exist."""
    bucket, key = _split(uri)
    if not key or key.endswith("/"):
        return None
    try:
        with _s3(uri) as client:
            try:
                head = client.head_object(Bucket=bucket, Key=key)
            except client.exceptions.ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] == 404:
                    return None
                raise
    except AccessDenied:
        # With rights on `folder/*` alone, S3 also denies access to `folder` itself and to keys that don't exist.
        if not _first_key(uri, as_folder=True) and _first_key(uri, as_folder=False) == key:
            raise
        return None
    is_marker = not head["ContentLength"] and _first_key(uri, as_folder=True)
    return (
        None if is_marker else StoredObject(uri, head["ContentLength"], head["ETag"], head["LastModified"].timestamp())
    )


def _first_key(uri: str, as_folder: bool) -> str | None:
    bucket, prefix = _split(uri, as_folder)
    with _s3(uri) as client:
        found = client.list_objects_v2(Bucket=bucket, Prefix=prefix, MaxKeys=1).get("Contents")
    return found[0]["Key"] if found else None


def _split(uri: str, as_folder: bool = False) -> tuple[str, str]:
    bucket, _, key = uri[len(SCHEME) :].partition("/")
    if not is_s3(uri) or not bucket:
        raise InputError(f"{uri} is not an S3 address. Write it as s3://bucket/path.")
    if as_folder and key:
        key = f"{key.rstrip('/')}/"
    return bucket, key


@lru_cache(maxsize=4)
def _client(process: int, variables: tuple[tuple[str, str], ...]) -> Any:
    """Cache a client per process and set of AWS variables: creating one is slow, and it doesn't survive a fork."""
    import boto3
    from botocore.config import Config

    config = Config(retries={"total_max_attempts": 1}, connect_timeout=10, max_pool_connections=4 * TRANSFERS)
    client = boto3.Session().client("s3", config=config)
    max_attempts = int(dict(variables).get("AWS_MAX_ATTEMPTS", ATTEMPTS))
    client.meta.events.register("needs-retry.s3", partial(_pause, max_attempts))
    return client


def _pause(limit: int, attempts: int, response: Any, caught_exception: Exception | None, **_: Any) -> float | None:
    """Return the seconds until the next attempt, or None to give up. boto3's pauses wouldn't outlast a restart."""
    from botocore.exceptions import ConnectionError, HTTPClientError

    if response:
        http, parsed = response
        is_transient = http.status_code in TRANSIENT_STATUSES or parsed.get("Error", {}).get("Code") == "RequestTimeout"
    else:
        is_transient = isinstance(caught_exception, ConnectionError | HTTPClientError)
    return min(FIRST_PAUSE * 2 ** (attempts - 1), LONGEST_PAUSE) if is_transient and attempts < limit else None


@contextmanager
def _s3(uri: str) -> Iterator[Any]:
    """Yield the client, and turn its failures in the block into messages about `uri`."""
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError

    try:
        yield _client(os.getpid(), tuple(sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))))
    except NoCredentialsError as error:
        raise InputError(
            f"{uri} needs credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; "
            "for an instance role, set AWS_EC2_METADATA_DISABLED=false."
        ) from error
    except ParamValidationError as error:
        raise InputError(f"{uri} is not a valid S3 address. Write it as s3://bucket/path.") from error
    except ClientError as error:
        match error.response["ResponseMetadata"].get("HTTPStatusCode"):
            case 404:
                raise NotFound(f"{uri} doesn't exist. Check the bucket's name and the path.") from error
            case 401 | 403:
                raise AccessDenied(f"Access to {uri} was denied. Check the credentials and their rights.") from error
        raise GlveError(f"S3 failed on {uri}: {error}. Try again later.") from error
    except (BotoCoreError, Boto3Error) as error:
        raise GlveError(
            f"S3 couldn't be reached for {uri}: {error}. Check AWS_ENDPOINT_URL and the network."
        ) from error
