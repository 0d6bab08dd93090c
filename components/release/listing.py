"""`glve models`: the registered versions, with their scores in one style."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from glve_cedt.components.evaluation.bootstrap import Interval
from glve_cedt.components.inference.prediction import CONVENTIONAL, GROUNDED
from glve_cedt.components.release.lineage import (
    GROUNDED_PREFIX,
    Lineage,
    audits,
    decisions,
    intervals,
    scores,
    studies_scored,
)
from glve_cedt.components.release.logged_runs import differing, reader_scores, run_settings
from glve_cedt.components.release.references import current_aliases
from glve_cedt.components.reporting.account import Cell, Table
from glve_cedt.components.reporting.scores import estimate_cell
from glve_cedt.components.reporting.terminal import blocks_text, paragraphs, settings_text, table, wrap
from glve_cedt.infra.mlflow.names import DEMO_SUFFIX
from glve_cedt.infra.mlflow.registry import Registry, Version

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
        listed.append(
            {
                "name": version.name,
                "version": version.number,
                "aliases": sorted(alias for alias, number in aliases.items() if number == version.number),
                "registered": version.created.isoformat(timespec="seconds"),
                "run_id": version.run_id,
                "style": shown,
                "val": scores(version, f"{prefix}val"),
                "test": scores(version, f"{prefix}test"),
                "intervals": {
                    split: (intervals(reader, GROUNDED_PREFIX + split) if reader and shown == GROUNDED else {})
                    | intervals(version, prefix + split)
                    for split in SPLITS
                },
                "studies": {split: studies_scored(version, prefix + split) for split in SPLITS},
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
        cells = [_cell(name, values.get(name), entry["intervals"][split].get(name)) for name in COLUMNS.values()]
        if any(cells):
            rows.append([str(entry["version"]), entry["style"], str(entry["studies"][split] or ""), *cells])
    return blocks_text([Table([f"{split}: version", "style", "studies", *COLUMNS], rows)])


def _cell(score: str, value: float | None, interval: dict[str, float] | None) -> Cell | str:
    return estimate_cell(score, value, Interval(**interval) if interval else None)
