"""What runs and versions have logged, for comparing them: their reports, and the settings in which they differ."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from glve_cedt.components.data.manifest import read_manifest
from glve_cedt.components.data.records import Manifest
from glve_cedt.components.data.tables.report_files import read_reports
from glve_cedt.components.release.references import find_version, open_registry
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.client import has_store
from glve_cedt.infra.mlflow.tracking import PARENT, Tracker
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import Workspace

RUN_ID = re.compile(r"[0-9a-f]{32}")
# These bear on no model's answers, or are shown apart.
INCIDENTAL = ("seed", "train.devices", "cluster.", "tracking.", "storage.", "gate.", "evaluate.")


@dataclass(frozen=True)
class LoggedReports:
    name: str
    split: str
    reports: dict[str, str]
    manifest: Manifest
    settings: dict[str, str]


def logged_reports(ref: str, split: str) -> LoggedReports:
    """A parent run stands for its validation-best seed."""
    workspace = Workspace.current()
    if not has_store(workspace):
        raise InputError(f"{ref} is not a file, and the workspace {workspace.root} has no runs. Check the name.")
    registry = open_registry(workspace)
    if RUN_ID.fullmatch(ref):
        name, run_id = f"run {ref[:8]}", ref
    else:
        version = find_version(registry, ref)
        name, run_id = str(version), version.tags.get(f"{split}_run", version.run_id)
    run = registry.tracker.get(run_id)
    if run is None:
        way_out = "Check the id" if ref == run_id else f"It held the reports of {name}: restore it, or train again"
        raise InputError(f"MLflow has no run {run_id}, or it was deleted. {way_out}.")
    if f"{split}_reports" not in run.tags:
        way_out = "If test scoring was off, pass --on val. A reader alone has none: compare its audits' run ids"
        raise InputError(f"{name} has no reports for the {split} split. {way_out}.")
    reports = read_reports(local_copy(run.tags[f"{split}_reports"], workspace))
    manifest = read_manifest(local_copy(run.tags["manifest"], workspace))
    return LoggedReports(name, split, reports, manifest, run_settings(registry.tracker, run_id))


def is_incidental(key: str) -> bool:
    return key.startswith(INCIDENTAL) and key != "gate.reserve"


def run_settings(tracker: Tracker, run_id: str) -> dict[str, str]:
    """A run's parameters, over those of its parents. Empty for a run that was deleted."""
    run = tracker.get(run_id)
    if not run:
        return {}
    inherited = run_settings(tracker, run.tags[PARENT]) if PARENT in run.tags else {}
    return inherited | {key: value for key, value in run.params.items() if not is_incidental(key)}


def differing(settings: Sequence[Mapping[str, str]]) -> list[dict[str, str]]:
    """Each run's settings, with only the keys whose values differ between the runs."""
    keys = sorted({key for run in settings for key in run})
    varying = [key for key in keys if len({run[key] for run in settings if key in run}) > 1]
    return [{key: run[key] for key in varying if key in run} for run in settings]
