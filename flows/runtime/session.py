"""What the tasks of one flow run share: the settings, the workspace, MLflow and the finished steps."""

import copy
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from prefect.runtime import flow_run

from glve_cedt import __version__
from glve_cedt.components.release.logged_runs import CODE_FILE, STEPS_FILE, is_incidental
from glve_cedt.components.text.labeller.lexicon import load_lexicon
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.naming import given_tags
from glve_cedt.flows.runtime.plan import fresh_steps
from glve_cedt.flows.runtime.request import Request
from glve_cedt.flows.runtime.supervision import flow_status, name_flow_run
from glve_cedt.infra.config.loading import as_overrides, departures, flatten
from glve_cedt.infra.config.presets import RELEASABLE
from glve_cedt.infra.config.settings import Settings
from glve_cedt.infra.devices import device_name, prediction_device
from glve_cedt.infra.mlflow.names import ABLATION, MODEL, registered_name
from glve_cedt.infra.mlflow.registry import Registry
from glve_cedt.infra.mlflow.tracking import RUN_NAME, Run, Tracker, shortened
from glve_cedt.infra.steps.provenance import (
    code_version,
    file_versions,
    git_commit,
    imported_modules,
    own_code_version,
    own_modules,
)
from glve_cedt.infra.steps.runner import Steps
from glve_cedt.infra.storage.files import digest
from glve_cedt.infra.storage.workspace import Workspace

TRAINING_CODE = "glve_cedt.flows.train"

log = logging.getLogger(__name__)


class Session:
    def __init__(self, settings: Settings, fresh: Sequence[str] | None = None, prefix: str | None = None) -> None:
        """With a `prefix`, models are registered under names that are never released."""
        self.settings = settings
        self.prefix = prefix or (None if settings.variant in RELEASABLE else ABLATION)
        self.is_experiment = not settings.evaluate.test  # as the user set it, whatever splits the data has
        self.lexicon = load_lexicon(Path(settings.evaluate.lexicon) if settings.evaluate.lexicon else None)
        self.workspace = Workspace.current()
        self.status = flow_status()
        self.steps = Steps(
            self.workspace, settings.storage.uri, fresh_steps(fresh), settings.device, settings.train.devices
        )
        self.steps.on_activity = partial(setattr, self.status, "activity")
        self.tracker = Tracker(self.workspace, settings.storage.uri, settings.tracking.experiment)
        self.registry = Registry(self.tracker)
        self.tracker.close_abandoned_runs()
        self.experiment = self.tracker.experiment(settings.tracking.experiment)
        self.code = code_version(TRAINING_CODE)
        self.validated: dict[str, list[list[str]]] = {}  # by data set, a row for each expectation

    def with_settings(self, settings: Settings) -> "Session":
        other = copy.copy(self)
        other.settings = settings
        return other

    @property
    def code_tag(self) -> str:
        commit = git_commit()
        return f"glve-cedt {__version__}, sources {self.code.sources}" + (f", commit {commit}" if commit else "")

    @property
    def may_log_patient_data(self) -> bool:
        return self.tracker.is_local or self.settings.tracking.upload_patient_data

    @property
    def splits(self) -> tuple[str, ...]:
        """The splits to score. Summaries show the last of them."""
        return ("val", "test") if self.settings.evaluate.test else ("val",)

    def registered_name(self, kind: str, data: Data) -> str:
        """The name under which this run registers a MODEL, a READER or an EXTRACTOR."""
        if self.prefix and kind == MODEL:  # a reproduction registers each variant under its own name
            kind = self.settings.variant
        return registered_name(kind, data.synthetic, self.prefix)

    @property
    def recipe(self) -> dict[str, object]:
        """The settings, less those that say where the work is done, only check the data, or follow a release."""
        left_out = dict.fromkeys(("adapt", "listen", "monitor", "validation"), True)
        return self.settings.model_dump(exclude={"cluster": True, "train": {"devices"}, "gate": {"reason"}, **left_out})

    @property
    def changed_settings(self) -> list[str]:
        """The settings that affect the model and depart from the preset, as `key=value`."""
        changes = departures(self.settings)
        return as_overrides({key: value for key, value in changes.items() if not is_incidental(key)})

    def inputs(self, data: Data) -> str:
        """A hash of the data and the settings."""
        fingerprints = [manifest.fingerprint for manifest in data.manifests]
        own_code = [own_code_version(*self.settings.own_code)] if self.settings.own_code else []
        return digest(fingerprints, self.recipe, self.lexicon.fingerprint, *own_code)

    @contextmanager
    def run(
        self,
        flow: str,
        data: Data,
        *subject: str,
        name: str | None = None,
        params: Mapping[str, object] | None = None,
        request: Request | None = None,
    ) -> Iterator[Run]:
        """The flow's MLflow run. The same flow on the same data, settings and code takes up the same run.

        By default it is named for its data and changed settings, and its parameters are all the settings.
        A `request` may name and tag it. Each name has a run of its own.
        """
        tags = {
            "flow": flow,
            "inputs": self.inputs(data),
            "data": "synthetic" if data.synthetic else "real",
            "code": self.code_tag,
        }
        given = given_tags(request) if request else {}
        name = given.get(RUN_NAME, name)
        identity = digest(flow, subject, given.get(RUN_NAME), self.inputs(data), self.code.fingerprint)
        with self.tracker.run(self.experiment, flow, identity, tags, anew=bool(self.steps.fresh)) as run:
            self.status.run_id = self.status.run_id or run.id
            name = shortened(name or self._run_name(run, data, flow, *subject))
            run.tag(prefect_flow_run=flow_run.id, **given | {RUN_NAME: name})
            name_flow_run(name)
            run.log_params(flatten(self.recipe) if params is None else params)
            run.log_json(CODE_FILE, self._code_record())
            if flow not in ("ingest", "monitor"):
                run.tag(device=device_name(prediction_device(self.settings.device)))
                log.info("The device is %s.", run.tags["device"])
            yield run
            if self.steps.requested:
                run.log_json(STEPS_FILE, sorted(self.steps.requested))

    def _code_record(self) -> dict[str, object]:
        modules = imported_modules(TRAINING_CODE) | own_modules(self.settings.extractor.crop)
        return {"format_version": 1, "files": file_versions(modules), "libraries": self.code.libraries}

    def _run_name(self, run: Run, data: Data, *words: str) -> str:
        """Such as `train guided 3f2a1c: cpu, iu-xray, train.epochs=5`."""
        sets = "synthetic" if data.synthetic else " + ".join(manifest.dataset for manifest in data.manifests)
        return f"{' '.join(words)} {run.short_id}: {', '.join([self.settings.preset, sets, *self.changed_settings])}"
