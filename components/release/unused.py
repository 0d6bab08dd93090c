"""Deleting the model versions and the steps' results that nothing refers to."""

import json
from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import PurePosixPath
from typing import NamedTuple

from glve_cedt.components.release.logged_runs import STEPS_FILE
from glve_cedt.components.release.references import REPLACED
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.client import has_store
from glve_cedt.infra.mlflow.ledger import Ledger
from glve_cedt.infra.mlflow.registry import Registry, Version
from glve_cedt.infra.mlflow.tracking import PARENT, Run, Tracker
from glve_cedt.infra.steps.pruning import check_prunable, prune
from glve_cedt.infra.storage import s3
from glve_cedt.infra.storage.workspace import Workspace

ANCESTORS = ("extractor", "reader", "parent")  # the tags by which a version names another


class Pruned(NamedTuple):
    freed: dict[str, int]  # bytes, by kind
    versions: list[str]


def prune_unused(workspace: Workspace, days: float, storage_uri: str | None, dry_run: bool) -> Pruned:
    """As `prune`, but old versions and step results that nothing refers to go too."""
    check_prunable(workspace, dry_run)
    if not has_store(workspace):
        raise InputError(f"{workspace.root} has no MLflow that says what is in use. Set MLFLOW_TRACKING_URI.")
    registry, since = Registry(Tracker(workspace)), datetime.now(UTC) - timedelta(days)
    logged = {path.name for path in workspace.predictions.glob("*")}
    if storage_uri:
        logs = s3.list_objects(f"{storage_uri.rstrip('/')}/{workspace.predictions.name}")
        logged |= {part for item in logs for part in item.uri.split("/")}
    kept, unused = _divide_versions(registry, since, logged)
    freed = prune(workspace, days, storage_uri, dry_run, _steps_in_use(registry, kept, since))
    shared = {version.source for version in kept}  # a reader that is released as a model has the same files
    freed["model versions"] = sum(
        map(registry.size, {one.source: one for one in unused if one.source not in shared}.values())
    )
    for version in () if dry_run else unused:
        registry.delete(version, with_files=version.source not in shared)
    return Pruned(freed, list(map(str, unused)))


def _divide_versions(
    registry: Registry, since: datetime, logged: Collection[str]
) -> tuple[list[Version], list[Version]]:
    """Those in use, and the others. `logged` are the fingerprints of the models that have a prediction log."""
    versions = {str(version): version for name in registry.names() for version in registry.versions(name)}
    waiting = [name for model in registry.names() for name in _named(registry, model)]
    for name, version in versions.items():
        identity = version.tags.get("identity")  # which a version that a user registered lacks
        if version.created >= since or not identity or identity in logged:
            waiting.append(name)
    # Retraining looks for the newest extractor of its recipe.
    waiting += {(one.name, one.tags["recipe"]): name for name, one in versions.items() if "recipe" in one.tags}.values()
    kept = set()
    while waiting:
        name = waiting.pop()
        if name in versions and name not in kept:
            kept.add(name)
            waiting += [versions[name].tags.get(tag, "") for tag in ANCESTORS]
    return [versions[name] for name in kept], [version for name, version in versions.items() if name not in kept]


def _named(registry: Registry, name: str) -> Iterator[str]:
    """The versions that have an alias, or that a rollback or the gate's refusal would give one."""
    aliases = registry.aliases(name)
    champions = Ledger(registry, name).read().champions if Ledger.is_kept(registry, name) else ()
    yield from (f"{name}/{number}" for number in (*aliases.values(), *champions))
    if candidate := registry.named(f"{name}/{aliases.get('candidate')}"):
        yield candidate.tags.get(REPLACED, "")


def _steps_in_use(registry: Registry, kept: Collection[Version], since: datetime) -> set[str]:
    """Those of the `kept` versions' flows and of recent flows, and every run's predictions, which `compare` reads."""
    runs = {run.id: run for run in registry.tracker.runs()}

    def flow_of(run: Run) -> Run:
        return flow_of(runs[run.tags[PARENT]]) if run.tags.get(PARENT) in runs else run

    flows = {flow_of(runs[version.run_id]) for version in kept if version.run_id in runs}
    flows |= {run for run in runs.values() if PARENT not in run.tags and run.ended >= since.timestamp()}
    addresses = (value for run in runs.values() for tag, value in run.tags.items() if tag.endswith("_predictions"))
    names = {PurePosixPath(address).parent.name for address in addresses}
    return names.union(*(json.loads(run.text(STEPS_FILE) or "[]") for run in flows))
