"""MLflow runs that are safe to repeat: the same work finds its run again, and logs nothing twice."""

import json
import logging
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from glve_cedt.infra.mlflow.client import MISSING, TAKEN, TrackingError, connect, every, files_at, tracking_uri, unless
from glve_cedt.infra.mlflow.notes import WRITTEN, with_notes
from glve_cedt.infra.storage.files import digest
from glve_cedt.infra.storage.locks import abandoned, exclusive, under_way
from glve_cedt.infra.storage.workspace import Workspace

KIND = "mlflow.experimentKind"  # without this tag, the UI opens on LLM traces
TRAINING = "custom_model_development"
EXPERIMENT = "glve-cedt"
PARENT, NOTE, TABLES = "mlflow.parentRunId", "mlflow.note.content", "mlflow.loggedArtifacts"
RUN_NAME = "mlflow.runName"
NAMED = "name_hash"  # the tag by which a run is found under the name that the user gave it
INHERITED = ("data", "code", "manifest", "label_manifests")  # the tags that a child run has too

MAX_NAME = 250  # characters, in MLflow's database

log = logging.getLogger(__name__)


def shortened(name: str) -> str:
    return name if len(name) <= MAX_NAME else f"{name[: MAX_NAME - 1]}…"


class Tracker:
    def __init__(self, workspace: Workspace, storage_uri: str | None = None, experiment_name: str = EXPERIMENT) -> None:
        self.workspace = workspace
        self.experiment_name = experiment_name
        self.uri = tracking_uri(workspace)
        self.is_local = self.uri.startswith("sqlite:")
        self.client = connect(workspace)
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
        files = files_at(self.artifact_uri, self.tracker.uri)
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
