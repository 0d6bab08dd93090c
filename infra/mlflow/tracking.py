"""MLflow runs that are safe to repeat: the same work finds its run again, and logs nothing twice.

The store is SQLite in the workspace, or whatever `MLFLOW_TRACKING_URI` names. Both glve-cedt and its users write
descriptions there, and what a user has added in MLflow's UI stays.
"""

import json
import logging
import os
import re
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlsplit
from urllib.request import url2pathname

from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.storage.files import DISK_FULL, digest
from glve_cedt.infra.storage.workspace import Workspace, abandoned, exclusive, under_way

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

WRITTEN = "written_lines"  # a tag: short hashes of the lines that glve-cedt wrote last
MAX_DESCRIPTION = 5000  # characters, in MLflow's database
SAME_START = 10  # characters

KIND = "mlflow.experimentKind"  # without this tag, the UI opens on LLM traces
TRAINING = "custom_model_development"
EXPERIMENT = "glve-cedt"
PARENT, NOTE, TABLES = "mlflow.parentRunId", "mlflow.note.content", "mlflow.loggedArtifacts"
RUN_NAME = "mlflow.runName"
NAMED = "name_hash"  # the tag by which a run is found under the name that the user gave it
INHERITED = ("data", "code", "manifest", "label_manifests")  # the tags that a child run has too

MAX_NAME = 250  # characters, in MLflow's database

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


def _connect(workspace: Workspace) -> "MlflowClient":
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


def with_notes(current: str, written: str | None, new: str, rest: str = "") -> tuple[str, str]:
    """Return the `new` description below the user's lines of the `current` one, and the next value of WRITTEN.

    Our text gives way if both don't fit, and then ends with `rest`.
    """
    lines = [line for line in (new + rest).splitlines() if line.strip()]
    if written is None:  # earlier releases kept no hashes, so their lines are known by starting like one of today's
        starts = {line.strip()[:SAME_START] for line in lines}
        written = " ".join(_hash(line) for line in current.splitlines() if line.strip()[:SAME_START] in starts)
    ours = {*written.split(), *map(_hash, lines)}
    theirs = [line for line in current.splitlines() if not line.strip() or _hash(line) not in ours]
    notes = re.sub(r"\n{3,}", "\n\n", "\n".join(theirs).strip("\n"))
    notes = f"{notes}\n\n" if notes.strip() else ""
    if len(notes + new) > MAX_DESCRIPTION:
        new = new[: max(0, MAX_DESCRIPTION - len(notes + rest))].rpartition("\n")[0] + rest
    return (notes + new)[:MAX_DESCRIPTION], " ".join(dict.fromkeys(map(_hash, new.splitlines())))


def _hash(line: str) -> str:
    return digest(line.strip())[:6]


def shortened(name: str) -> str:
    return name if len(name) <= MAX_NAME else f"{name[: MAX_NAME - 1]}…"


class Tracker:
    def __init__(self, workspace: Workspace, storage_uri: str | None = None, experiment_name: str = EXPERIMENT) -> None:
        self.workspace = workspace
        self.experiment_name = experiment_name
        self.uri = tracking_uri(workspace)
        self.is_local = self.uri.startswith("sqlite:")
        self.client = _connect(workspace)
        self._storage_uri = storage_uri
        self._marker_kind = f"mlflow-{digest(self.uri)}"

    def experiment(self, name: str) -> str:
        """Return the experiment's id, after creating or restoring the experiment if necessary."""
        if not self.client.get_experiment_by_name(name):
            if self.uri.startswith(("http", "databricks")):
                location = None  # a tracking server chooses where artifacts go
            elif self._storage_uri:
                location = f"{self._storage_uri.rstrip('/')}/mlflow"
            else:
                location = self.workspace.mlflow_artifacts.as_uri()
            unless(TAKEN, call=lambda: self.client.create_experiment(name, location, {KIND: TRAINING}))
        experiment = self.client.get_experiment_by_name(name)
        assert experiment
        experiment_id = experiment.experiment_id
        if experiment.lifecycle_stage != "active":
            self.client.restore_experiment(experiment_id)
            log.warning("The MLflow experiment %s was deleted, which blocks its name. It has been restored.", name)
        if KIND not in experiment.tags:
            unless(TAKEN, "BAD_REQUEST", call=lambda: self.client.set_experiment_tag(experiment_id, KIND, TRAINING))
        return experiment_id

    def close_abandoned_runs(self) -> None:
        for run_id in abandoned(self.workspace, self._marker_kind):
            run = self.get(run_id)
            if run and run.status == "RUNNING":
                self.client.set_terminated(run_id, "KILLED")

    def get(self, run_id: str) -> "Run | None":
        found = unless(MISSING, call=lambda: self.client.get_run(run_id))
        return Run(self, found) if found and found.info.lifecycle_stage == "active" else None

    def newest(self, experiment_id: str | None, **tags: str) -> "Run | None":
        """Find the newest run with these tags, in this experiment or in any.

        The values go into a query unescaped, so never pass a user's text.
        """
        query = " and ".join(f"tags.{name} = '{value}'" for name, value in tags.items())
        experiments = [experiment_id] if experiment_id else self._experiments()
        found = self.client.search_runs(experiments, query, max_results=1, order_by=["attributes.start_time DESC"])
        return Run(self, found[0]) if found else None

    def runs(self) -> Iterator["Run"]:
        """Every run that a flow has made, in any experiment."""
        found = every(partial(self.client.search_runs, self._experiments(), "tags.identity != ''"))
        return (Run(self, record) for record in found)

    def files_at(self, location: str) -> "ArtifactRepository":
        """Open an artifact location. This works even if the files' run has been deleted."""
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        with _explained(self.uri):
            return cast("ArtifactRepository", _Explaining(get_artifact_repository(location, self.uri), self.uri))

    def _experiments(self) -> list[str]:
        return [experiment.experiment_id for experiment in every(self.client.search_experiments)]

    @contextmanager
    def run(
        self, experiment_id: str, name: str, identity: str, tags: Mapping[str, str], anew: bool = False
    ) -> Iterator["Run"]:
        """Resume the run with this identity. Start a new one if there is none, or if `anew` is set."""
        with exclusive(self.workspace, "mlflow"):
            run = None if anew else self.newest(experiment_id, identity=identity)
            if run is None:
                record = self.client.create_run(experiment_id, tags={**tags, "identity": identity}, run_name=name)
                run = Run(self, record)
        with under_way(self.workspace, self._marker_kind, run.id) as marker:
            self.client.update_run(run.id, status="RUNNING")
            try:
                yield run
            except TrackingError:
                raise  # the marker stays, so the next command closes the run
            except BaseException as error:
                self.client.set_terminated(run.id, "FAILED" if isinstance(error, Exception) else "KILLED")
                marker.unlink()
                raise
            self.client.set_terminated(run.id)
            marker.unlink()


class Run:
    def __init__(self, tracker: Tracker, record: Any) -> None:
        self.tracker = tracker
        self.client = tracker.client
        self.id: str = record.info.run_id
        self.short_id = self.id[:6]
        self.experiment_id: str = record.info.experiment_id
        self.artifact_uri: str = record.info.artifact_uri
        self.status: str = record.info.status
        self.ended: float = (record.info.end_time or record.info.start_time) / 1000  # in seconds since 1970
        self.tags: dict[str, str] = dict(record.data.tags)
        self.params: dict[str, str] = dict(record.data.params)
        self.metrics: dict[str, float] = dict(record.data.metrics)
        self._logged_epochs: dict[str, set[int]] = {}

    def seed(self, seed: int) -> AbstractContextManager["Run"]:
        return self.child(f"seed {seed}")

    def child(self, name: str, with_parent: bool = True) -> AbstractContextManager["Run"]:
        """The parent's id or its given name follows the name, since charts show runs without their parents."""
        inherited: dict[str, str] = {key: self.tags[key] for key in INHERITED if key in self.tags}
        tags = inherited | {PARENT: self.id}
        parent = self.tags[RUN_NAME] if NAMED in self.tags else self.short_id
        shown = shortened(f"{name} of {parent}" if with_parent else name)
        return self.tracker.run(self.experiment_id, shown, digest(self.id, name), tags)

    def children(self) -> list["Run"]:
        found = every(partial(self.client.search_runs, [self.experiment_id], f"tags.`{PARENT}` = '{self.id}'"))
        return [Run(self.tracker, record) for record in found]

    def tag(self, /, **tags: object) -> None:
        from mlflow.entities import RunTag

        texts = {name: str(value) for name, value in tags.items()}
        self.client.log_batch(self.id, tags=[RunTag(name, value) for name, value in texts.items()])
        self.tags |= texts

    def describe(self, markdown: str) -> None:
        tags = self.client.get_run(self.id).data.tags  # a user may have written a note while the run went on
        text, written = with_notes(tags.get(NOTE, ""), tags.get(WRITTEN), markdown)
        self.tag(**{NOTE: text, WRITTEN: written})

    def log_params(self, params: Mapping[str, Any]) -> None:
        from mlflow.entities import Param

        self.client.log_batch(self.id, params=[Param(name, str(value)) for name, value in params.items()])

    def log_metrics(self, metrics: Mapping[str, float]) -> None:
        self._log([(name, value, 0) for name, value in metrics.items() if self.metrics.get(name) != value])
        self.metrics |= metrics

    def log_curves(self, history: Sequence[Mapping[str, float]]) -> None:
        """Log the epochs that MLflow doesn't have yet, as `epoch_train_loss` and so on."""
        points = []
        for epoch, figures in enumerate(history, start=1):
            for name, value in figures.items():
                key = f"epoch_{name}"
                if key not in self._logged_epochs:
                    self._logged_epochs[key] = {point.step for point in self.client.get_metric_history(self.id, key)}
                if epoch not in self._logged_epochs[key]:
                    self._logged_epochs[key].add(epoch)
                    points.append((key, value, epoch))
        self._log(points)

    def log_series(self, prefix: str, points: Mapping[int, Mapping[str, float | None]]) -> None:
        """Log figures by step, as `prefix_name`, unless the run has them."""
        named = (
            (f"{prefix}_{name}", value, step) for step, figures in points.items() for name, value in figures.items()
        )
        self._log([(key, value, step) for key, value, step in named if value is not None and key not in self.metrics])

    def log_dataset(self, name: str, fingerprint: str, uri: str) -> None:
        from mlflow.entities import Dataset, DatasetInput

        dataset = Dataset(name, fingerprint, "s3" if uri.startswith("s3:") else "local", json.dumps({"uri": uri}))
        self.client.log_inputs(self.id, [DatasetInput(dataset, [])])
        self.tag(**{f"fingerprint_{name.replace('-', '_')}": fingerprint})

    def log_json(self, name: str, document: Any) -> None:
        self.log_text(name, json.dumps(document, indent=1))

    def log_table(self, name: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        """The UI shows it as a table. MLflow's own method would add the rows again when a run is repeated."""
        self.log_json(name, {"columns": columns, "data": rows})
        tables = json.loads(self.tags.get(TABLES, "[]"))
        if (entry := {"path": name, "type": "table"}) not in tables:
            self.tag(**{TABLES: json.dumps([*tables, entry])})

    def log_text(self, name: str, text: str) -> None:
        with tempfile.TemporaryDirectory(dir=self.tracker.workspace.running) as folder:
            (Path(folder) / name).write_text(text, encoding="utf-8")
            self.client.log_artifact(self.id, str(Path(folder) / name))

    def text(self, name: str) -> str | None:
        """What `log_text` has stored, if anything."""
        files = self.tracker.files_at(self.artifact_uri)
        if not any(file.path == name for file in files.list_artifacts(None)):
            return None
        with tempfile.TemporaryDirectory(dir=self.tracker.workspace.running) as folder:
            return Path(files.download_artifacts(name, folder)).read_text(encoding="utf-8")

    def log_folder(self, name: str, folder: Path) -> None:
        self.client.log_artifacts(self.id, str(folder), name)

    def _log(self, points: Sequence[tuple[str, float, int]]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        if points:
            self.client.log_batch(self.id, metrics=[Metric(name, value, now, step) for name, value, step in points])
