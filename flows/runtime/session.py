"""What the tasks of one flow run share: the ingested data, the settings, the workspace, MLflow and the steps."""

import copy
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from prefect.runtime import flow_run

from glve_cedt import __version__
from glve_cedt.components.data.data_source import DataSource, sources_of
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.data.records import WITH_OWN_TABLE, ImageRef, Manifest, Study
from glve_cedt.components.data.splits import is_reserved, stable_sample
from glve_cedt.components.release.lineage import CODE_FILE, STEPS_FILE, is_incidental
from glve_cedt.components.text.labeller.lexicon import load_lexicon
from glve_cedt.flows.runtime.plan import fresh_steps, given_tags
from glve_cedt.flows.runtime.request import Request
from glve_cedt.flows.runtime.supervision import flow_status, name_flow_run
from glve_cedt.infra.devices import device_name, prediction_device
from glve_cedt.infra.mlflow.registry import ABLATION, MODEL, Registry, registered_name
from glve_cedt.infra.mlflow.tracking import RUN_NAME, Run, Tracker, shortened
from glve_cedt.infra.settings import RELEASABLE, Settings, TrainSettings
from glve_cedt.infra.settings_loading import as_overrides, departures, flatten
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

LEARNING_SPLITS = ("train", "val")  # a step that learns or chooses anything is never handed the test split
TRAINING_CODE = "glve_cedt.flows.train"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Data:
    sources: tuple[DataSource, ...]
    manifests: tuple[Manifest, ...]  # of each source
    with_reports: Manifest | None  # what the writer learns from, and is scored on
    with_labels: tuple[Manifest, ...]  # the other studies of each source
    reserved: frozenset[tuple[str, str]] = frozenset()  # the gate's patients, whom no task is given
    # The patients that the reader's starting weights have seen. Only their training studies are used.
    seen_before: frozenset[tuple[str, str]] = frozenset()
    spare: frozenset[tuple[str, str]] = frozenset()  # validation patients beyond the sample that the run uses
    # Each manifest's studies, which copies of a Data share.
    _by_manifest: dict[Path, list[Study]] = field(default_factory=dict, compare=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        """A worker reads the studies for itself."""
        return vars(replace(self, _by_manifest={}))

    @property
    def synthetic(self) -> bool:
        return any(manifest.synthetic for manifest in self.manifests)

    @property
    def rows(self) -> int:
        return sum(manifest.rows for manifest in self.manifests)

    @property
    def called(self) -> str:
        """A public set by its kind, and a user's own by the end of its path."""
        names = []
        for source in self.sources:
            path = Path(source.address)
            names.append(f"{path.parent.name}/{path.name}" if source.kind in WITH_OWN_TABLE else source.kind)
        return " + ".join(names)[:200]

    @property
    def reports(self) -> Manifest:
        """For the tasks that run only when there are reports."""
        assert self.with_reports
        return self.with_reports

    @property
    def report_sources(self) -> list[DataSource]:
        return sources_of(self.reports.dataset, self.sources)

    @property
    def chestxray14(self) -> Manifest | None:
        return next((manifest for manifest in self.with_labels if manifest.dataset == "chestxray14"), None)

    def studies(self, *splits: str) -> list[Study]:
        """The studies with reports in these splits, or in all."""
        return [study for study in self._studies if (not splits or study.split in splits) and self._is_given(study)]

    def labelled(self, *splits: str, kind: str | None = None) -> list[Study]:
        of_kind = (study for study in self._labelled if kind in (None, study.kind))
        return [study for study in of_kind if study.split in splits and self._is_given(study)]

    def parts(self, split: str) -> list[list[Study]]:
        """The split's studies with reports, and its labelled ones. An empty part is left out."""
        return [studies for studies in (self.studies(split), self.labelled(split)) if studies]

    def to_learn_from(self, with_labels: bool = False) -> list[Study]:
        """The training and validation studies. Those with reports come first."""
        return [*self.studies(*LEARNING_SPLITS), *(self.labelled(*LEARNING_SPLITS) if with_labels else ())]

    def for_the_reader(self, settings: Settings) -> list[Study]:
        return self.to_learn_from(self.takes_labels(settings)) if settings.findings.enabled else []

    def takes_labels(self, settings: Settings) -> bool:
        return bool(settings.finetune.chestxray14_share) or not self.with_reports

    def for_the_writer(self, train: TrainSettings) -> list[Study]:
        """No more training studies than a writer gets through, so that the seeds share their cached features."""
        most = train.epoch_examples and train.epoch_examples * train.epochs
        return [*stable_sample(self.studies("train"), most), *self.studies("val")]

    def images(self, scored: Iterable[str]) -> Iterator[ImageRef]:
        """Of the studies that a run learns from, and of the `scored` splits."""
        splits = {*LEARNING_SPLITS, *scored}
        return (image for study in (*self.studies(*splits), *self.labelled(*splits)) for image in study.images)

    def validating_on(self, most: int | None) -> "Data":
        """Keep about so many validation studies with reports, and as many of each labelled set."""
        parts: dict[str, list[Study]] = {"": self.studies("val")}
        for study in self.labelled("val"):
            parts.setdefault(study.dataset, []).append(study)
        used = {study.person for part in parts.values() for study in stable_sample(part, most)}
        return replace(self, spare=frozenset(study.person for part in parts.values() for study in part) - used)

    def keeping_back(self, share: float, others: Iterable[tuple[str, str]] = ()) -> "Data":
        """Reserve this share of the validation patients, and the `others`, unless validation would be empty then."""
        validation = {study.person for study in self._judged if study.split == "val"}
        reserved = frozenset(person for person in validation if is_reserved(person[1], share)).union(others)
        return self if reserved >= validation else replace(self, reserved=reserved)

    @property
    def for_the_gate(self) -> list[Study]:
        people = self.reserved - self.seen_before
        return [study for study in self._judged if study.person in people]

    @property
    def unused_validation(self) -> list[Study]:
        """The studies with reports that are reserved or spare."""
        people = (self.reserved | self.spare) - self.seen_before
        return [study for study in self._studies if study.person in people]

    def _read(self, manifest: Manifest) -> list[Study]:
        if manifest.path not in self._by_manifest:
            self._by_manifest[manifest.path] = read_studies(manifest)
        return self._by_manifest[manifest.path]

    def _is_given(self, study: Study) -> bool:
        person = study.person
        if person in self.reserved:
            return False
        return study.split == "train" or not (person in self.seen_before or person in self.spare)

    @property
    def _judged(self) -> list[Study]:
        return self._studies if self.with_reports else self._labelled

    @cached_property
    def _studies(self) -> list[Study]:
        return self._read(self.with_reports) if self.with_reports else []

    @cached_property
    def _labelled(self) -> list[Study]:
        return [study for manifest in self.with_labels for study in self._read(manifest)]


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
