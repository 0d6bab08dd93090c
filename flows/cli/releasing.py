"""`glve models`, `promote`, `rollback` and `export`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from glve_cedt.flows.cli.options import JsonOption, ModelRef, emit, takes_request
from glve_cedt.flows.runtime.request import Request
from glve_cedt.infra.errors import Refused
from glve_cedt.infra.storage.workspace import Workspace

Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="Why. It is recorded with the decision.")]

app = typer.Typer()


@app.command()
def models(
    version: Annotated[str | None, typer.Argument(help="Print this version's model card.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the versions, with their aliases, scores and lineage."""
    from glve_cedt.components.release import references
    from glve_cedt.components.release.card import model_card
    from glve_cedt.components.release.lineage import Lineage, audits, decisions, scores
    from glve_cedt.components.release.logged_runs import differing, run_settings
    from glve_cedt.components.reporting.terminal import paragraphs, settings_text, table
    from glve_cedt.infra.mlflow.client import has_store
    from glve_cedt.infra.mlflow.registry import DEMO_SUFFIX

    workspace = Workspace.current()
    if not version and not has_store(workspace):
        return emit(as_json, [], references.NO_MODEL)
    registry = references.open_registry(workspace)
    if version:
        found = [references.find_version(registry, version)]
    else:
        found = next(filter(None, map(registry.versions, references.IN_ORDER_OF_USE)), [])
    if not found:
        return emit(as_json, [], references.NO_MODEL)
    aliases = references.current_aliases(registry, found[0].name)
    settings = differing([run_settings(registry.tracker, listed.run_id) for listed in found])
    entries: list[dict[str, Any]] = [
        {
            "name": listed.name,
            "version": listed.number,
            "aliases": sorted(alias for alias, number in aliases.items() if number == listed.number),
            "registered": listed.created.isoformat(timespec="seconds"),
            "run_id": listed.run_id,
            "val": scores(listed, "val"),
            "test": scores(listed, "test"),
            "lineage": asdict(Lineage.of(listed)),
            "decisions": decisions(listed),
            "audits": audits(listed),
            "settings": differences,
        }
        for listed, differences in zip(found, settings, strict=True)
    ]
    if version:
        return emit(as_json, entries[0] | {"card": model_card(found[0])}, model_card(found[0]))
    title = found[0].name + (" (synthetic: there is no real model yet)" if found[0].name.endswith(DEMO_SUFFIX) else "")
    header = ["version", "aliases", "gate", "val BLEU-4", "val clinical", "test BLEU-4", "test clinical", "seed"]
    listing = table([*header, "preset", "data", "extractor", "reader", "registered"], list(map(_row, entries)))
    by_version = {f"v{entry['version']}": entry["settings"] for entry in entries}
    note = "Clinical is micro F1. `glve models VERSION` gives a card."
    return emit(as_json, entries, paragraphs(title, listing, settings_text(by_version) if len(found) > 1 else "", note))


@app.command()
@takes_request("config", "overrides")
def promote(
    version: Annotated[str, typer.Argument(help="A version or an alias.")] = "candidate",
    force: Annotated[bool, typer.Option("--force", help="Promote although checks fail. Needs --reason.")] = False,
    reason: Reason = None,
    *,
    request: Request,
    as_json: JsonOption = False,
) -> None:
    """Make a version the champion, if it passes the gate."""
    from glve_cedt.components.release import promotion
    from glve_cedt.components.release.references import find_version, open_registry
    from glve_cedt.flows.runtime.plan import plan_settings

    promotion.check_reason(force, reason)
    settings = plan_settings(request)
    registry = open_registry(Workspace.current())
    decision = promotion.promote(registry, find_version(registry, version), settings, force, reason)
    refused = decision.outcome == "refused"
    lines = [f"{'passed' if check.passed else 'FAILED'}  {check.text}" for check in decision.checks]
    emit(as_json, decision.to_json(), "\n".join(lines if refused else [*lines, decision.summary]))
    if refused:
        raise Refused(decision.summary)


@app.command()
def rollback(reason: Reason = None, as_json: JsonOption = False) -> None:
    """Make the previous champion the champion again."""
    from glve_cedt.components.release import promotion
    from glve_cedt.components.release.references import open_registry, released_name

    registry = open_registry(Workspace.current())
    decision = promotion.rollback(registry, released_name(registry), reason)
    emit(as_json, decision.to_json(), decision.summary)


@app.command()
def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    model: ModelRef = "champion",
    as_json: JsonOption = False,
) -> None:
    """Write a model folder that needs no registry or network."""
    from glve_cedt.components.release import packaging

    name = packaging.export(model, folder, Workspace.current())
    emit(as_json, {"model": name, "folder": str(folder.absolute())}, f"Exported {name} to {folder}.")


def _row(entry: dict[str, Any]) -> list[str]:
    scores = [entry[split].get(name) for split in ("val", "test") for name in ("bleu_4", "clinical_micro_f1")]
    return [
        str(entry["version"]),
        ", ".join(entry["aliases"]),
        entry["decisions"][-1]["outcome"] if entry["decisions"] else "",
        *("" if score is None else f"{score:.3f}" for score in scores),
        *(entry["lineage"][name] for name in ("seed", "preset", "fingerprint", "extractor", "reader")),
        entry["registered"][:10],
    ]
