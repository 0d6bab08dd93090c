"""The connection to MLflow: SQLite in the workspace, or whatever `MLFLOW_TRACKING_URI` names."""

import logging
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlsplit

from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.mlflow.relocation import follow_workspace
from glve_cedt.infra.storage.files import DISK_FULL
from glve_cedt.infra.storage.locks import exclusive
from glve_cedt.infra.storage.workspace import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.store.artifact.artifact_repo import ArtifactRepository

MISSING = "RESOURCE_DOES_NOT_EXIST"
TAKEN = "RESOURCE_ALREADY_EXISTS"
INVALID = "INVALID_PARAMETER_VALUE"
QUIET = {"MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false", "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}


class TrackingError(GlveError):
    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


def tracking_uri(workspace: Workspace) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or _own_database(workspace)


def _own_database(workspace: Workspace) -> str:
    return f"sqlite:///{workspace.mlflow / 'mlflow.db'}"


def is_local(uri: str) -> bool:
    return uri.startswith("sqlite:")


def has_store(workspace: Workspace) -> bool:
    return bool(os.environ.get("MLFLOW_TRACKING_URI")) or (workspace.mlflow / "mlflow.db").exists()


def without_password(uri: str) -> str:
    address = urlsplit(uri).netloc
    return uri.replace(address, address.rpartition("@")[2], 1)


def connect(workspace: Workspace) -> "MlflowClient":
    """MLflow's client, which waits about four minutes for a server that is away, and fails with a TrackingError."""
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)
    from mlflow import MlflowClient

    for chatty in ("mlflow", "alembic"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    uri = tracking_uri(workspace)
    with exclusive(workspace, "mlflow"):
        if not has_store(workspace):
            # A database that is killed amid its migrations never opens again, so it is made under another name.
            new = workspace.mlflow / f"new-{os.getpid()}.db"
            new.parent.mkdir(exist_ok=True)
            new.unlink(missing_ok=True)
            _explained(uri, _create_database)(f"sqlite:///{new}", (workspace.mlflow / "artifacts").as_uri())
            new.rename(workspace.mlflow / "mlflow.db")
        if uri == _own_database(workspace) and (workspace.mlflow / "mlflow.db").exists():
            _explained(uri, follow_workspace)(workspace)
        client = _explained(uri, MlflowClient)(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)
    return cast("MlflowClient", _Explaining(client, uri))


def files_at(location: str, uri: str) -> "ArtifactRepository":
    """The files at an artifact location of the MLflow at `uri`. They can be reached even if their run is gone."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return cast("ArtifactRepository", _Explaining(_explained(uri, get_artifact_repository)(location, uri), uri))


def unless(*codes: str, call: Callable[[], Any]) -> Any:
    """The call's result, or None if MLflow answers with one of `codes`."""
    try:
        return call()
    except TrackingError as error:
        if error.code in codes:
            return None
        raise


class _Explaining:
    def __init__(self, client: Any, uri: str) -> None:
        self._client = client
        self._uri = uri

    def __getattr__(self, name: str) -> Any:
        return _explained(self._uri, getattr(self._client, name))


def _create_database(uri: str, artifacts: str) -> None:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(uri, artifacts).engine.dispose()


def _explained(uri: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **named: Any) -> Any:
        try:
            return function(*arguments, **named)
        except OSError as error:
            if error.errno:  # the disk's fault, not MLflow's
                raise
            raise _failure(uri, error) from error
        except Exception as error:  # MLflow lets the errors of SQL, HTTP and S3 libraries through
            raise _failure(uri, error) from error

    return call


def _failure(uri: str, error: Exception) -> TrackingError | OSError:
    for number in DISK_FULL:  # MLflow turns the failed copies of a download into text
        if f"({number}, '{os.strerror(number)}')" in str(error) or f"[Errno {number}]" in str(error):
            return OSError(number, os.strerror(number))
    cause = str(error).partition("\n")[0].replace(urlsplit(uri).netloc, urlsplit(without_password(uri)).netloc)
    code = getattr(error, "error_code", None)
    advice = "Finished work is kept: once MLflow works, the same command goes on from there."
    if code in (MISSING, INVALID, "INVALID_STATE"):  # it answered, so waiting won't help
        advice = "If a run, an experiment or a model was deleted there, restore it or run the same command again."
    return TrackingError(f"MLflow at {without_password(uri)} failed: {cause[:400].rstrip('.')}. {advice}", code)
