"""The reports behind what a user names (a file, a version, or runs with all their seeds), also as a DataFrame."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from glve_cedt.components.data.manifest import read_manifest, read_studies
from glve_cedt.components.data.records import Manifest, Study
from glve_cedt.components.data.report_files import read_reports
from glve_cedt.components.data.splits import ALL, split_named
from glve_cedt.components.evaluation.audit import WITHOUT_REFERENCES
from glve_cedt.components.evaluation.clinical import FalseDenials, FindingF1
from glve_cedt.components.evaluation.finding_scores import FindingScorer, counted_masks
from glve_cedt.components.evaluation.scorer import Method, Scorer
from glve_cedt.components.inference.prediction import CONVENTIONAL, STYLES, Prediction, reports_by_id
from glve_cedt.components.inference.prediction_files import read_predictions
from glve_cedt.components.release.lineage import CODE_FILE, differing, flow_of, predictions_tag, run_settings
from glve_cedt.components.release.references import find_version, open_registry
from glve_cedt.infra.errors import InputError, one_of
from glve_cedt.infra.mlflow.registry import Registry
from glve_cedt.infra.mlflow.tracking import NAMED, Run, has_store
from glve_cedt.infra.storage.files import digest
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import Workspace

RUN_ID = re.compile(r"[0-9a-f]{32}")
FILE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".json", ".jsonl", ".parquet")
SPLITS = ("test", "val", ALL)  # in the order of preference
WITHOUT_TRAINING = ("evaluate", "adapt")  # flows

OF_A_STUDY = ("id", "patient", "sex", "age", "projection")
USUAL_METRICS = ("bleu", "rouge", "cider", "clinical")
OVER_MANY = (FindingF1, FalseDenials)  # they mean nothing for most single studies, which get counts in their place


@dataclass(frozen=True, eq=False)
class Training:
    """One seed's reports, or those of a reader alone, an audit or a file."""

    reports: dict[str, str]
    predictions: dict[str, Prediction] = field(default_factory=dict)  # a file and an earlier release's run have none
    seed: int | None = None

    @property
    def has_reader(self) -> bool:
        """Only a reader's predictions have features."""
        return bool(self.predictions) and len(self.predictions[min(self.predictions)].features) > 0

    def shares_a_reader_with(self, other: "Training") -> bool:
        """Whether one network gave both their features. Its thresholds may differ."""
        id = min(self.predictions.keys() & other.predictions.keys(), default=None)
        if id is None:
            return False
        ours, theirs = self.predictions[id].features, other.predictions[id].features
        return 0 < len(ours) == len(theirs) and np.allclose(ours, theirs, rtol=1e-3, atol=1e-4)


@dataclass(frozen=True)
class System:
    name: str
    trainings: list[Training]
    is_recipe: bool = False  # whole runs stand for their settings and code. Anything else is one fixed model.
    style: str | None = None
    studies: list[Study] = field(default_factory=list)  # of all the splits of its data
    settings: dict[str, str] = field(default_factory=dict)
    flow: Run | None = None  # the run at the top of the first one

    @classmethod
    def of_file(cls, path: str, section: str) -> "System":
        return cls(path, [Training(read_reports(path, section))])

    @cached_property
    def code(self) -> dict[str, dict[str, str]] | None:
        """The versions of its run's `files` and `libraries`. Earlier releases didn't record them."""
        record = self.flow.text(CODE_FILE) if self.flow else None
        return json.loads(record) if record else None

    @cached_property
    def reports(self) -> dict[str, str]:
        """The first training's, for the studies that all have read."""
        first, *others = (training.reports for training in self.trainings)
        return {id: report for id, report in first.items() if all(id in other for other in others)}

    @cached_property
    def by_reader(self) -> list[list[Training]]:
        """The trainings, grouped by the reader that they share. One without a reader is a group by itself."""
        groups: list[list[Training]] = []
        for training in self.trainings:
            if sharing := [group for group in groups if training.shares_a_reader_with(group[0])]:
                sharing[0].append(training)
            else:
                groups.append([training])
        return groups


@dataclass(frozen=True)
class Logged:
    """What a user has named in MLflow, before its reports are read."""

    name: str
    runs: dict[str, list[Run]]  # by split, those that would have scored it
    is_version: bool = False

    @classmethod
    def named(cls, ref: str) -> "Logged":
        """By a version, an alias, a run's id or name, or several runs' with commas between."""
        workspace = Workspace.current()
        if not has_store(workspace):
            raise InputError(f"{ref} is not a file, and the workspace {workspace.root} has no runs. Check the name.")
        registry = open_registry(workspace)
        if "," not in ref and not RUN_ID.fullmatch(ref) and not _newest_called(registry, ref):
            return cls._of_version(registry, ref)
        parts = list(dict.fromkeys(filter(None, map(str.strip, ref.split(",")))))
        called = ", ".join(part[:8] if RUN_ID.fullmatch(part) else part for part in parts)
        runs = [_run_named(registry, part) for part in parts or [ref]]
        return cls(f"run{'s' * (len(runs) > 1)} {called}", dict.fromkeys(SPLITS, runs))

    @classmethod
    def _of_version(cls, registry: Registry, ref: str) -> "Logged":
        try:
            version = find_version(registry, ref)
        except InputError as error:
            raise InputError(f"{error} No run has that id or name either.") from None
        runs = {}
        for split in SPLITS:
            run_id = version.tags.get(f"{split}_run", version.run_id)
            if not (run := registry.tracker.get(run_id)):
                raise InputError(
                    f"MLflow has no run {run_id}, or it was deleted. It held the reports of {version}: "
                    "restore it, or train again."
                )
            runs[split] = [run]
        return cls(str(version), runs, is_version=True)

    def styles(self, split: str) -> list[str]:
        """Those in which it has the split's reports, the served one first."""
        of_runs = [_styles(run, split) for run in self.runs.get(split, ())]
        return [style for style in STYLES if of_runs and all(style in styles for styles in of_runs)]

    def system(self, split: str, style: str | None) -> System:
        """Without a `style`, it has its served one."""
        styles = self.styles(split)
        if not styles:
            others = list(filter(self.styles, SPLITS))
            way_out = f"Pass --on {others[0]}" if others else "Audit it with `glve evaluate`, and name that run's id"
            raise InputError(f"{self.name} has no reports for the {split} split. {way_out}.")
        style = one_of(style, STYLES, "style") if style else styles[0]
        if style not in styles:
            raise InputError(f"{self.name} has no {style} reports for the {split} split. Pass --style {styles[0]}.")
        first = self.runs[split][0]
        studies = read_studies(self._manifest(split))
        ids = {study.id for study in studies if study.split == split}
        # A training that was reused by several runs counts once.
        scored = {_address(seed, split, style): seed for run in self.runs[split] for seed in _seeds(run, split)}
        trainings = [_training(run, split, style, ids) for run in scored.values()]
        flow = flow_of(first)
        is_recipe = not (self.is_version or "seed" in first.params or flow.tags.get("flow") in WITHOUT_TRAINING)
        return System(self.name, trainings, is_recipe, style, studies, self._settings(split), flow)

    def _manifest(self, split: str) -> Manifest:
        manifests = []
        for run in self.runs[split]:
            address = run.tags.get("manifest") or json.loads(run.tags["label_manifests"])[0]
            manifests.append(read_manifest(local_copy(address, run.tracker.workspace)))
        if len({manifest.fingerprint for manifest in manifests}) > 1:
            raise InputError(f"The {self.name} are of different data. List only runs that differ in their seeds.")
        return manifests[0]

    def _settings(self, split: str) -> dict[str, str]:
        settings = [run_settings(run.tracker, run.id) for run in self.runs[split]]
        if others := [key for key in differing(settings)[0] if not key.endswith(".seed")]:
            raise InputError(f"The {self.name} differ in {others[0]}. List only runs that differ in their seeds.")
        return settings[0]


def is_file(ref: str) -> bool:
    """A mistyped file name gets "no such file", not a search of the registry."""
    return Path(ref).is_file() or Path(ref).suffix.lower() in FILE_SUFFIXES


def chosen_split(on: str | None, logged: list[Logged]) -> str:
    """Without `on`, the first of SPLITS that all have."""
    if on:
        return ALL if on.strip().lower() == ALL else split_named(on, "--on")
    return next((split for split in SPLITS if all(system.styles(split) for system in logged)), "test")


def _run_named(registry: Registry, ref: str) -> Run:
    run = registry.tracker.get(ref) if RUN_ID.fullmatch(ref) else _newest_called(registry, ref)
    if not run:
        raise InputError(f"MLflow has no run {ref}, or it was deleted. Check the id or the name.")
    return run


def _newest_called(registry: Registry, name: str) -> Run | None:
    return registry.tracker.newest(None, **{NAMED: digest(name)})


def _seeds(run: Run, split: str) -> list[Run]:
    """Its seeds' runs or, if it has none, itself."""
    seeds = [child for child in run.children() if "seed" in child.params and _styles(child, split)]
    return sorted(seeds, key=lambda seed: int(seed.params["seed"])) or [run]


def _styles(run: Run, split: str) -> list[str]:
    """Earlier releases kept one table of reports."""
    styles = [style for style in STYLES if predictions_tag(split, style) in run.tags]
    if styles or f"{split}_reports" not in run.tags:
        return styles
    is_grounded_audit = run.tags.get("flow") == "evaluate" and f"{split}_grounded_empty_reports" in run.metrics
    return [STYLES[0] if is_grounded_audit else CONVENTIONAL]


def _address(run: Run, split: str, style: str) -> str:
    return run.tags.get(predictions_tag(split, style)) or run.tags[f"{split}_reports"]


def _training(run: Run, split: str, style: str, ids: set[str]) -> Training:
    stored = local_copy(_address(run, split, style), run.tracker.workspace)
    seed = int(run.params["seed"]) if "seed" in run.params else None
    if predictions_tag(split, style) not in run.tags:
        return Training(read_reports(stored), seed=seed)
    # A reader alone may have read further data sets after this one, whose ids can be the same.
    predictions = {
        prediction.id: prediction for prediction in reversed(read_predictions(stored)) if prediction.id in ids
    }
    return Training(reports_by_id(list(predictions.values())), predictions, seed)


def results(
    run: str | int,
    split: str | None = None,
    *,
    style: str | None = None,
    metrics: str | Collection[str] = USUAL_METRICS,
    lexicon: str | Path | None = None,
) -> pd.DataFrame:
    """A row for each study and seed: its reference, its report, its scores, and each finding's truth and probability.

    `run` is a run's id or name, a version or an alias. By default the split is test if that was scored, and the style
    is the served one.
    """
    logged = Logged.named(str(run))
    split = chosen_split(split, [logged])
    system = logged.system(split, style)
    read = system.reports
    studies = [study for study in system.studies if study.split != split or study.id in read]
    if not all(study.report for study in studies if study.split == split):
        metrics = WITHOUT_REFERENCES
    protocol = system.flow.params.get("evaluate.protocol", "r2gen") if system.flow else "r2gen"
    scorer = Scorer(studies, split, Method.parse(protocol, metrics, Path(lexicon) if lexicon else None, None))
    return pd.concat([_rows(training, scorer, system.style) for training in system.trainings], ignore_index=True)


def _rows(training: Training, scorer: Scorer, style: str | None) -> pd.DataFrame:
    studies = scorer.studies
    reports = {study.id: training.reports[study.id] for study in studies}
    columns: dict[str, object] = {name: [getattr(study, name) for study in studies] for name in OF_A_STUDY}
    columns |= {"seed": training.seed, "style": style}
    columns |= {"reference": [study.report for study in studies], "report": list(reports.values())}
    texts = scorer.align(reports)
    for metric in scorer.metrics:  # a study's own statistics give its score
        if not isinstance(metric, OVER_MANY):
            columns |= metric.scores(np.asarray(metric.statistics(texts), float))
    if training.predictions:
        predictions = [training.predictions[study.id] for study in studies]
        columns |= _findings(FindingScorer.of(studies, predictions, scorer.method.lexicon, resamples=0))
    return pd.DataFrame(columns).astype({"age": float})


def _findings(scorer: FindingScorer) -> dict[str, np.ndarray]:
    table = scorer.table
    columns = {f"{name}_findings": mask.sum(axis=1) for name, mask in counted_masks(scorer).items()}
    for column, finding in enumerate(table.findings):
        arrays = {"truth": table.truth, "probability": table.probabilities, "state": table.states}
        columns |= {f"{finding}_{name}": array[:, column] for name, array in arrays.items()}
    return columns
