"""The connection to MLflow: SQLite in the workspace, or whatever `MLFLOW_TRACKING_URI` names."""

import json
import logging
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlsplit
from urllib.request import url2pathname

from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.storage.files import DISK_FULL
from glve_cedt.infra.storage.locks import exclusive
from glve_cedt.infra.storage.workspace import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.store.artifact.artifact_repo import ArtifactRepository

MISSING = "RESOURCE_DOES_NOT_EXIST"
TAKEN = "RESOURCE_ALREADY_EXISTS"
DENIED = "PERMISSION_DENIED"
INVALID = "INVALID_PARAMETER_VALUE"
QUIET = {"MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false", "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}
PATH_COLUMNS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "tags": ["value"],
    "model_versions": ["source", "storage_location"],
    "model_version_tags": ["value"],
}

log = logging.getLogger(__name__)


class TrackingError(GlveError):
    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


def tracking_uri(workspace: Workspace) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{workspace.mlflow_database}"


def has_store(workspace: Workspace) -> bool:
    return bool(os.environ.get("MLFLOW_TRACKING_URI")) or workspace.mlflow_database.exists()


def without_password(uri: str) -> str:
    address = urlsplit(uri).netloc
    return uri.replace(address, address.rpartition("@")[2], 1)


def connect(workspace: Workspace) -> "MlflowClient":
    """Return a client whose calls raise TrackingError. It retries an unreachable server for about four minutes."""
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)
    from mlflow import MlflowClient

    for chatty in ("mlflow", "alembic"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    uri = tracking_uri(workspace)
    with exclusive(workspace, "mlflow"), _explained(uri):
        if not has_store(workspace):
            # A database whose migrations are interrupted never opens again, so it is made under a temporary name.
            new = workspace.mlflow / f"new-{os.getpid()}.db"
            new.parent.mkdir(exist_ok=True)
            new.unlink(missing_ok=True)
            _create_database(f"sqlite:///{new}", workspace.mlflow_artifacts.as_uri())
            new.rename(workspace.mlflow_database)
        if uri == f"sqlite:///{workspace.mlflow_database}" and workspace.mlflow_database.exists():
            _follow_workspace(workspace)
        client = MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)
    return cast("MlflowClient", _Explaining(client, uri))


def files_at(location: str, uri: str) -> "ArtifactRepository":
    """Open an artifact location of the MLflow at `uri`. This works even if the files' run has been deleted."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    with _explained(uri):
        return cast("ArtifactRepository", _Explaining(get_artifact_repository(location, uri), uri))


def every(search: Callable[..., Any]) -> list[Any]:
    """The results on all the pages of one of the client's searches."""
    page = search()
    found = list(page)
    while page.token:
        page = search(page_token=page.token)
        found += page
    return found


def unless(*codes: str, call: Callable[[], Any]) -> Any:
    """Return the call's result, or None if MLflow answers with one of the error `codes`."""
    try:
        return call()
    except TrackingError as error:
        if error.code in codes:
            return None
        raise


class _Explaining:
    """Wraps an MLflow object, and runs each of its methods under `_explained`."""

    def __init__(self, client: Any, uri: str) -> None:
        self._client = client
        self._uri = uri

    def __getattr__(self, name: str) -> Any:
        return _explained(self._uri)(getattr(self._client, name))


def _create_database(uri: str, artifacts: str) -> None:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(uri, artifacts).engine.dispose()


def _follow_workspace(workspace: Workspace) -> None:
    """Rewrite MLflow's absolute paths if the workspace has moved. The default experiment records its old place."""
    with closing(sqlite3.connect(workspace.mlflow_database, timeout=60)) as database, database:
        [location] = database.execute("SELECT artifact_location FROM experiments WHERE experiment_id = 0").fetchone()
        old_uri = location.rpartition("/mlflow/artifacts")[0]  # empty if the artifacts are not in a workspace
        if not old_uri.startswith("file:") or old_uri == workspace.root.as_uri():
            return
        old_root = url2pathname(urlsplit(old_uri).path)
        for old, new in ((f"{old_uri}/", f"{workspace.root.as_uri()}/"), (f"{old_root}/", f"{workspace.root}/")):
            for table, columns in PATH_COLUMNS.items():
                for column in columns:
                    moved = f"{column} = :new || substr({column}, length(:old) + 1) WHERE instr({column}, :old) = 1"
                    database.execute(f"UPDATE {table} SET {moved}", {"old": old, "new": new})
        # Paths inside JSON values are found by their opening quote, so only the closing quote is cut off.
        old_and_new = [json.dumps(f"{root}/")[:-1] for root in (old_root, workspace.root)]
        for table, column in (("datasets", "dataset_source"), ("tags", "value"), ("model_version_tags", "value")):
            database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", old_and_new)
    log.info("This workspace was at %s before. MLflow's records now point to %s.", old_root, workspace.root)


@contextmanager
def _explained(uri: str) -> Iterator[None]:
    """Turn the block's errors into a TrackingError that names the server and the way out."""
    try:
        yield
    except Exception as error:  # MLflow lets the errors of SQL, HTTP and S3 libraries through
        if isinstance(error, OSError) and error.errno:  # the disk's fault, not MLflow's
            raise
        raise _failure(uri, error) from error


def _failure(uri: str, error: Exception) -> TrackingError | OSError:
    for number in DISK_FULL:  # MLflow reports a full disk during a download only in its message's text
        if f"({number}, '{os.strerror(number)}')" in str(error) or f"[Errno {number}]" in str(error):
            return OSError(number, os.strerror(number))
    cause = str(error).partition("\n")[0].replace(urlsplit(uri).netloc, urlsplit(without_password(uri)).netloc)
    code = getattr(error, "error_code", None)
    advice = "Finished work is kept: once MLflow works, the same command goes on from there."
    if code in (MISSING, INVALID, "INVALID_STATE"):  # the server answered, so waiting won't help
        advice = "If a run, an experiment or a model was deleted there, restore it or run the same command again."
    if code in (DENIED, "UNAUTHENTICATED"):
        advice = (
            "Check MLFLOW_TRACKING_USERNAME and its password, and ask for EDIT rights on the experiment and the models."
        )
    return TrackingError(f"MLflow at {without_password(uri)} failed: {cause[:400].rstrip('.')}. {advice}", code)
