"""`glve models`, `promote`, `rollback` and `export`."""

from pathlib import Path
from typing import Annotated

import typer

from glve_cedt.flows.cli.options import JsonOption, ModelRef, Style, emit, takes_request
from glve_cedt.flows.runtime.request import Request
from glve_cedt.infra.config.names import one_of
from glve_cedt.infra.errors import Refused
from glve_cedt.infra.storage.workspace import Workspace

Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="Why. It is recorded with the decision.")]

app = typer.Typer()


@app.command()
def models(
    version: Annotated[str | None, typer.Argument(help="Print this version's model card.")] = None,
    style: Style = None,
    as_json: JsonOption = False,
) -> None:
    """List the versions, with their aliases, scores and lineage."""
    from glve_cedt.components.inference.prediction import STYLES
    from glve_cedt.components.release import references
    from glve_cedt.components.release.card import model_card
    from glve_cedt.components.release.listing import entries, listing_text
    from glve_cedt.infra.mlflow.client import has_store

    workspace, style = Workspace.current(), one_of(style, STYLES, "style") if style else None
    if not version and not has_store(workspace):
        return emit(as_json, [], references.NO_MODEL)
    registry = references.open_registry(workspace)
    if version:
        found = references.find_version(registry, version)
        return emit(as_json, entries(registry, [found], style)[0] | {"card": model_card(found)}, model_card(found))
    versions = next(filter(None, map(registry.versions, references.in_order_of_use())), None)
    if not versions:
        return emit(as_json, [], references.NO_MODEL)
    listed = entries(registry, versions, style)
    return emit(as_json, listed, listing_text(listed))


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
    from glve_cedt.components.reporting.decision import checks_list
    from glve_cedt.components.reporting.terminal import blocks_text
    from glve_cedt.flows.runtime.plan import plan_settings

    promotion.check_reason(force, reason)
    settings = plan_settings(request)
    registry = open_registry(Workspace.current())
    registry.tracker.experiment_name = settings.tracking.experiment
    decision = promotion.promote(registry, find_version(registry, version), settings, force, reason)
    refused = decision.outcome == "refused"
    emit(
        as_json, decision.to_json(), blocks_text([checks_list(decision.to_json()), "" if refused else decision.summary])
    )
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
