"""What the registry holds: `glve models` lists the versions, and `glve prune` deletes those that nothing refers to."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from glve_cedt.components.inference.prediction import CONVENTIONAL, GROUNDED
from glve_cedt.components.release.lineage import (
    GROUNDED_PREFIX,
    STEPS_FILE,
    Lineage,
    TaggedScores,
    audits,
    decisions,
    differing,
    reader_scores,
    run_settings,
)
from glve_cedt.components.release.references import REPLACED, champion_history, current_aliases
from glve_cedt.components.reporting.account import Table, blocks_text, paragraphs, settings_text, table, wrap
from glve_cedt.components.reporting.score_tables import estimate_cell
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.registry import DEMO_SUFFIX, Registry, Version
from glve_cedt.infra.mlflow.tracking import PARENT, Run, Tracker, has_store
from glve_cedt.infra.steps.folder import check_prunable, prune
from glve_cedt.infra.storage import s3
from glve_cedt.infra.storage.workspace import Workspace

SPLITS = ("val", "test")
COLUMNS = {
    "AUROC": "mean_auroc",
    "found": "stated_recall",
    "denied": "false_denial_rate",
    "F1": "clinical_micro_f1",
    "BLEU-4": "bleu_4",
}
NOTE = (
    "AUROC is the reader's mean. Found and denied are shares of the true findings, and F1 is the clinical micro F1. "
    "Below each is its 95% interval. `glve compare A B` gives a paired difference, and `glve models VERSION` a card."
)
ANCESTORS = ("extractor", "reader", "parent")  # the tags by which a version names another


def entries(registry: Registry, versions: Sequence[Version], style: str | None) -> list[dict[str, Any]]:
    """Without a `style`, each version has the one that it serves."""
    aliases = current_aliases(registry, versions[0].name)
    settings = differing([run_settings(registry.tracker, version.run_id) for version in versions])
    listed = []
    for version, differences in zip(versions, settings, strict=True):
        lineage = Lineage.of(version)
        shown = style or (GROUNDED if lineage.has_reader else CONVENTIONAL)
        prefix = GROUNDED_PREFIX if shown == GROUNDED else ""
        reader = registry.named(lineage.reader) if lineage.reader else version
        scores = {split: TaggedScores.of(version, prefix + split) for split in SPLITS}
        intervals = {split: scores[split].intervals for split in SPLITS}
        if reader and shown == GROUNDED:
            for split in SPLITS:
                intervals[split] = TaggedScores.of(reader, prefix + split).intervals | intervals[split]
        listed.append(
            {
                "name": version.name,
                "version": version.number,
                "aliases": sorted(alias for alias, number in aliases.items() if number == version.number),
                "registered": version.created.isoformat(timespec="seconds"),
                "run_id": version.run_id,
                "style": shown,
                "val": scores["val"].metrics,
                "test": scores["test"].metrics,
                "intervals": intervals,
                "studies": {split: scores[split].studies for split in SPLITS},
                "reader": reader_scores(registry.tracker, reader.run_id) if reader and lineage.has_reader else None,
                "lineage": asdict(lineage),
                "decisions": decisions(version),
                "audits": audits(version),
                "settings": differences,
            }
        )
    return listed


def listing_text(listed: Sequence[dict[str, Any]]) -> str:
    name = listed[0]["name"]
    title = name + (" (synthetic: there is no real model yet)" if name.endswith(DEMO_SUFFIX) else "")
    header = ["version", "aliases", "gate", "seed", "preset", "data", "extractor", "reader", "parent", "registered"]
    by_version = {f"v{entry['version']}": entry["settings"] for entry in listed}
    return paragraphs(
        title,
        table(header, list(map(_origin_row, listed))),
        *(_scores_table(listed, split) for split in SPLITS),
        settings_text(by_version) if len(listed) > 1 else "",
        wrap(NOTE),
    )


def _origin_row(entry: dict[str, Any]) -> list[str]:
    return [
        str(entry["version"]),
        ", ".join(entry["aliases"]),
        entry["decisions"][-1]["outcome"] if entry["decisions"] else "",
        *(entry["lineage"][name] for name in ("seed", "preset")),
        "+".join(part[:6] for part in entry["lineage"]["fingerprint"].split("+")),
        *(entry["lineage"][name] for name in ("extractor", "reader", "parent")),
        entry["registered"][:10],
    ]


def _scores_table(listed: Sequence[dict[str, Any]], split: str) -> str:
    rows = []
    for entry in listed:
        values = entry[split] | {"mean_auroc": (entry["reader"] or {}).get(split, {}).get("auroc_mean")}
        scores = TaggedScores(values, entry["intervals"][split], entry["studies"][split])
        cells = [estimate_cell(name, *scores.estimate(name)) for name in COLUMNS.values()]
        if any(cells):
            rows.append([str(entry["version"]), entry["style"], str(scores.studies or ""), *cells])
    return blocks_text([Table([f"{split}: version", "style", "studies", *COLUMNS], rows)])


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
    by_source = {version.source: version for version in unused if version.source not in shared}
    freed["model versions"] = sum(map(registry.size, by_source.values()))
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
    champions = champion_history(registry, name).champions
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
