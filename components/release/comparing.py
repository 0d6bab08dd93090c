"""`glve compare`: two files, runs, versions or audits on the same studies, paired."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from glve_cedt.components.data.manifest import read_manifest, read_studies
from glve_cedt.components.data.records import Study
from glve_cedt.components.data.splits import ALL, is_reserved, split_named
from glve_cedt.components.data.tables.report_files import read_references, read_reports
from glve_cedt.components.evaluation.audit.audit import WITHOUT_REFERENCES
from glve_cedt.components.evaluation.findings.comparison import compare_findings
from glve_cedt.components.evaluation.findings.scores import FindingScorer
from glve_cedt.components.evaluation.reports.evaluation import Comparison, compare
from glve_cedt.components.evaluation.reports.scorer import Method
from glve_cedt.components.evaluation.reports.scoring import Pairing, pair
from glve_cedt.components.inference.prediction import CONVENTIONAL, STYLES, Prediction, reports_by_id
from glve_cedt.components.inference.prediction_files import read_predictions
from glve_cedt.components.release.logged_runs import predictions_tag, run_settings
from glve_cedt.components.release.references import find_version, open_registry
from glve_cedt.infra.config.names import one_of
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.client import has_store
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import Workspace

RUN_ID = re.compile(r"[0-9a-f]{32}")
FILE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".json", ".jsonl", ".parquet")
SPLITS = ("test", "val", ALL)  # in the order of preference


@dataclass(frozen=True)
class System:
    """A file has only its name and its reports."""

    name: str
    reports: dict[str, str]
    style: str | None = None
    predictions: dict[str, Prediction] = field(default_factory=dict)  # an earlier release's runs have none
    studies: list[Study] = field(default_factory=list)  # of all the splits of its data
    settings: dict[str, str] = field(default_factory=dict)


class Compared(NamedTuple):
    a: System
    b: System
    pairing: Pairing
    comparison: Comparison


def compare_systems(
    refs: Sequence[str],
    references: Path | None,
    on: str | None,
    style: str | None,
    method: Method,
    partial: bool,
    section: str,
) -> Compared:
    """Without `on`, the split is the first of SPLITS that both have. Without `style`, each has its served one."""
    style = one_of(style, STYLES, "style") if style else None
    split = (ALL if on.strip().lower() == ALL else split_named(on, "--on")) if on else None
    logged = {ref: _runs_of(ref) for ref in refs if not _is_file(ref)}
    if not split:
        in_both = (split for split in SPLITS if all(_styles(runs[split], split) for _, runs in logged.values()))
        split = next(in_both, "test")
    a, b = (
        _logged_system(*logged[ref], split, style) if ref in logged else System(ref, read_reports(ref, section))
        for ref in refs
    )
    if references:
        studies = read_references(references, section)
    elif logged:
        studies = _own_references(a, b, split)
    else:
        raise InputError(f"{a.name} and {b.name} are files, which bring no references. Add --references.")
    systems = {f"A ({a.name})": a.reports, f"B ({b.name})": b.reports}
    if split == "val" and any(runs[split].tags.get("flow") not in ("evaluate", "adapt") for _, runs in logged.values()):
        systems, studies = _without_reserved(systems, studies, [a, b])
    source = str(references or "their data")
    pairing = pair(systems, source, studies, split, partial, needs_reports=bool(references))
    scored = [study for study in pairing.studies if study.split == pairing.split]
    if not all(study.report for study in scored):
        method = replace(method, metrics=WITHOUT_REFERENCES)
    a_reports, b_reports = pairing.systems
    comparison = compare(a_reports, b_reports, pairing.studies, pairing.split, method)
    if a.predictions and b.predictions:
        first, second = (
            FindingScorer.of(
                scored, [system.predictions[study.id] for study in scored], method.lexicon, method.resamples
            )
            for system in (a, b)
        )
        comparison = replace(comparison, metrics=compare_findings(first, second) | comparison.metrics)
    return Compared(a, b, pairing, comparison)


def _is_file(ref: str) -> bool:
    """A mistyped file name gets "no such file", not a search of the registry."""
    return Path(ref).is_file() or Path(ref).suffix.lower() in FILE_SUFFIXES


def _runs_of(ref: str) -> tuple[str, dict[str, Run]]:
    """Its name and, for each split, the run that would have scored it. A parent run stands for its best seed."""
    workspace = Workspace.current()
    if not has_store(workspace):
        raise InputError(f"{ref} is not a file, and the workspace {workspace.root} has no runs. Check the name.")
    registry = open_registry(workspace)
    if RUN_ID.fullmatch(ref):
        name, ids = f"run {ref[:8]}", dict.fromkeys(SPLITS, ref)
    else:
        version = find_version(registry, ref)
        name, ids = str(version), {split: version.tags.get(f"{split}_run", version.run_id) for split in SPLITS}
    runs = {}
    for split, run_id in ids.items():
        run = registry.tracker.get(run_id)
        if run is None:
            way_out = "Check the id" if ref == run_id else f"It held the reports of {name}: restore it, or train again"
            raise InputError(f"MLflow has no run {run_id}, or it was deleted. {way_out}.")
        runs[split] = run
    return name, runs


def _styles(run: Run, split: str) -> list[str]:
    """Those in which it has the split's reports, the served one first. Earlier releases kept one table of reports."""
    styles = [style for style in STYLES if predictions_tag(split, style) in run.tags]
    if styles or f"{split}_reports" not in run.tags:
        return styles
    is_grounded_audit = run.tags.get("flow") == "evaluate" and f"{split}_grounded_empty_reports" in run.metrics
    return [STYLES[0] if is_grounded_audit else CONVENTIONAL]


def _logged_system(name: str, runs: dict[str, Run], split: str, style: str | None) -> System:
    run = runs.get(split)
    styles = _styles(run, split) if run else []
    if not (run and styles):
        others = [other for other in SPLITS if _styles(runs[other], other)]
        way_out = f"Pass --on {others[0]}" if others else "Audit it with `glve evaluate`, and compare that run's id"
        raise InputError(f"{name} has no reports for the {split} split. {way_out}.")
    if style and style not in styles:
        raise InputError(f"{name} has no {style} reports for the {split} split. Pass --style {styles[0]}.")
    style, workspace = style or styles[0], run.tracker.workspace
    manifest = run.tags.get("manifest") or json.loads(run.tags["label_manifests"])[0]
    studies = read_studies(read_manifest(local_copy(manifest, workspace)))
    settings = run_settings(run.tracker, run.id)
    if predictions_tag(split, style) not in run.tags:
        return System(
            name, read_reports(local_copy(run.tags[f"{split}_reports"], workspace)), style, {}, studies, settings
        )
    ids = {study.id for study in studies if study.split == split}
    stored = read_predictions(local_copy(run.tags[predictions_tag(split, style)], workspace))
    # A reader alone may have read further data sets after this one, whose ids can be the same.
    predictions = {prediction.id: prediction for prediction in reversed(stored) if prediction.id in ids}
    return System(name, reports_by_id(list(predictions.values())), style, predictions, studies, settings)


def _own_references(a: System, b: System, split: str) -> list[Study]:
    """A's data or, for a file, B's. Of the split, only the studies that one of them has read."""
    images = {study.id: {image.sha256 for image in study.images} for study in b.studies if study.split == split}
    for study in a.studies:
        if study.split == split and study.id in images and images[study.id].isdisjoint(i.sha256 for i in study.images):
            raise InputError(
                f"{a.name} and {b.name} were scored on different studies with the same ids. Audit both on one set."
            )
    read = a.reports.keys() | b.reports.keys()
    return [study for study in a.studies or b.studies if study.split != split or study.id in read]


def _without_reserved(
    systems: dict[str, dict[str, str]], studies: list[Study], logged: Sequence[System]
) -> tuple[dict[str, dict[str, str]], list[Study]]:
    """A file, or an earlier release's run, may have reports for the gate's studies. Nothing is chosen by those."""
    share = max(float(system.settings.get("gate.reserve", 0)) for system in logged)
    validation = [study for system in logged for study in system.studies if study.split == "val"]
    reserved = {study.id for study in validation if is_reserved(study.patient, share)}
    if all(study.id in reserved for study in studies if study.split == "val"):
        return systems, studies
    kept = {name: {id: text for id, text in reports.items() if id not in reserved} for name, reports in systems.items()}
    return kept, [study for study in studies if study.split != "val" or study.id not in reserved]
