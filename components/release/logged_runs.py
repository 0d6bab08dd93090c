"""The systems that `glve compare` takes: their reports, and the settings in which their runs differ."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from glve_cedt.components.data.manifest import read_manifest
from glve_cedt.components.data.tables.report_files import read_reports
from glve_cedt.components.release.references import find_version, open_registry
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.client import has_store
from glve_cedt.infra.mlflow.tracking import PARENT, Tracker
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import Workspace

RUN_ID = re.compile(r"[0-9a-f]{32}")
FILE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".json", ".jsonl", ".parquet")
# These bear on no model's answers, or are shown apart.
INCIDENTAL = ("seed", "train.devices", "cluster.", "tracking.", "storage.", "gate.", "evaluate.")


@dataclass(frozen=True)
class System:
    name: str
    reports: dict[str, str]
    manifest: Path | None  # the data that it was scored on. A file has neither this nor settings.
    settings: dict[str, str]


def system_named(ref: str, split: str, section: str) -> System:
    """`ref` is a file, a run id, a version or an alias. A parent run stands for its validation-best seed."""
    # A mistyped file name gets "no such file", not a search of the registry.
    if Path(ref).is_file() or Path(ref).suffix.lower() in FILE_SUFFIXES:
        return System(ref, read_reports(ref, section), None, {})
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
    return System(name, reports, manifest.path, run_settings(registry.tracker, run_id))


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
