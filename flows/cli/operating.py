"""`glve models`, `promote`, `rollback`, `export`, `up`, `deploy` and `prune`."""

import logging
import os
import shlex
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from glve_cedt.flows.cli.options import JsonOption, ModelRef, Style, emit, port_option, takes_request
from glve_cedt.flows.runtime.request import Request
from glve_cedt.infra.errors import InputError, Refused, one_of
from glve_cedt.infra.stopping import until_stopped
from glve_cedt.infra.storage.files import absolute
from glve_cedt.infra.storage.workspace import Workspace, alive

Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="Why. It is recorded with the decision.")]

LOCAL_POOL = "glve"
PREFECT_PORT, MLFLOW_PORT = 4200, 5000

Cron = Annotated[str | None, typer.Option(metavar="EXPR", help="When to retrain, in UTC. Default: Mondays at 02:00.")]

app = typer.Typer()
log = logging.getLogger(__name__)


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
    from glve_cedt.components.release.inventory import entries, listing_text
    from glve_cedt.infra.mlflow.tracking import has_store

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
    from glve_cedt.components.reporting.account import blocks_text
    from glve_cedt.components.reporting.grading import checks_list
    from glve_cedt.flows.runtime.plan import plan_settings

    promotion.check_reason(force, reason)
    settings = plan_settings(request)
    registry = open_registry(Workspace.current())
    registry.tracker.experiment_name = settings.tracking.experiment
    decision = promotion.promote(registry, find_version(registry, version), settings, force, reason)
    refused = decision.outcome == "refused"
    document = decision.to_json()
    emit(as_json, document, blocks_text([checks_list(document), "" if refused else decision.summary]))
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


@app.command()
@takes_request()
def up(
    request: Request,
    cron: Cron = None,
    prefect_port: Annotated[int | None, port_option(PREFECT_PORT)] = None,
    mlflow_port: Annotated[int | None, port_option(MLFLOW_PORT)] = None,
) -> None:
    """Start Prefect, a worker and MLflow's UI on this machine."""
    from glve_cedt.flows.runtime.in_process import prefect_client
    from glve_cedt.flows.runtime.plan import NOT_PRETRAINED, for_sources, plan_settings
    from glve_cedt.infra import servers
    from glve_cedt.infra.mlflow.tracking import Tracker

    settings = for_sources(request, plan_settings(request))
    settings.gate.require_reason()  # or each scheduled retraining would fail
    defaults = _for_workers(request)
    workspace = Workspace.current()
    if alive(workspace, "up"):
        raise InputError(f"`glve up` is running already for {workspace.root}. Stop that one first.")
    if request.sources and not request.sources.has_chestxray14:
        log.info(NOT_PRETRAINED)
    prefect_port = servers.choose_port(prefect_port, PREFECT_PORT, "--prefect-port")
    with until_stopped(), ExitStack() as stack:
        log.info("Starting MLflow...")
        tracker = Tracker(workspace, settings.storage.uri)
        tracker.close_abandoned_runs()
        experiment = tracker.experiment(settings.tracking.experiment)
        ui = None
        if not tracker.uri.startswith("http"):  # a tracking server has its own UI
            port = servers.choose_port(mlflow_port, MLFLOW_PORT, "--mlflow-port")
            ui = stack.enter_context(servers.mlflow_ui(workspace, port))
            stack.enter_context(servers.announced(workspace, "mlflow", ui.url))
        log.info("Starting Prefect's server, which can take half a minute...")
        prefect = stack.enter_context(servers.prefect_server(workspace, prefect_port, ui=True))
        api = f"{prefect.url}/api"
        stack.enter_context(servers.announced(workspace, "prefect", api))
        log.info("Applying the deployments, and starting a worker...")
        stack.enter_context(prefect_client(api))
        from glve_cedt.flows.runtime.deployments import RunWatcher, apply_deployments
        from glve_cedt.flows.runtime.supervision import close_abandoned_flow_runs

        close_abandoned_flow_runs(workspace)
        apply_deployments(LOCAL_POOL, defaults, cron)
        watcher = RunWatcher(prefect.url)
        worker = stack.enter_context(servers.prefect_worker(workspace, api, LOCAL_POOL))
        if ui:
            ui.wait_for("/health")
        typer.echo(
            f"Prefect UI: {prefect.url}\n"
            f"MLflow UI:  {servers.mlflow_link(workspace, servers.runs_page(experiment))}\n"
            f"Sources:    {defaults.sources or 'none were given, so training uses the synthetic demo data'}\n\n"
            "In another terminal:\n"
            f"  export PREFECT_API_URL={shlex.quote(api)}\n"
            "  prefect deployment run train-glve-cedt/default --watch\n\n"
            "Ctrl-C stops everything."
        )
        while True:
            for service in filter(None, (prefect, worker, ui)):
                service.check()
            watcher.log_ended_runs()
            time.sleep(2)


@app.command()
@takes_request()
def deploy(
    pool: Annotated[str, typer.Option(metavar="NAME", help="The work pool. A missing one is created.")],
    request: Request,
    cron: Cron = None,
    as_json: JsonOption = False,
) -> None:
    """Put the deployments on your team's Prefect server."""
    from glve_cedt.flows.runtime.in_process import prefect_client
    from glve_cedt.flows.runtime.plan import for_sources, settings_of

    url = os.environ.get("PREFECT_API_URL")
    if not url:
        raise InputError("PREFECT_API_URL is not set. Set it to your team's server, or use `glve up` on this machine.")
    for_sources(request, settings_of(request)).gate.require_reason()  # refuses bad settings before anything is deployed
    for path in request.sources.missing():
        typer.echo(f"{path} is not on this machine. It has to be on the workers.", err=True)
    defaults = _for_workers(request)
    with prefect_client(url):
        from glve_cedt.flows.runtime.deployments import apply_deployments

        names = apply_deployments(pool, defaults, cron)
    worker = f"prefect worker start --pool {shlex.quote(pool)} --type process"
    text = "\n".join([*names, "", f"Where glve-cedt is installed, start a worker with: {worker}"])
    emit(as_json, {"pool": pool, "deployments": names}, text)


@app.command()
def prune(
    days: Annotated[float, typer.Option(min=0, help="Keep what was written in the last so many days.")] = 30,
    storage: Annotated[str | None, typer.Option(metavar="URI", help="Prune this storage.uri too.")] = None,
    unused: Annotated[
        bool, typer.Option("--unused", help="Also delete the model versions and step results that nothing refers to.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say how much would go.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Delete old checkpoints and caches. Without --unused, models and results stay."""
    from glve_cedt.components.release.inventory import prune_unused
    from glve_cedt.infra.steps import folder

    given = Workspace.current(), days, storage, dry_run
    freed, versions = prune_unused(*given) if unused else (folder.prune(*given), [])
    sizes = ", ".join(f"{size / 1e6:,.1f} MB of {kind}" for kind, size in freed.items())
    text = f"{'Would delete' if dry_run else 'Deleted'} {sizes}."
    text += f" The versions: {', '.join(versions)}." if versions else ""
    emit(as_json, {"dry_run": dry_run, "bytes": freed, "versions": versions}, text)


def _for_workers(request: Request) -> Request:
    """Return a request that means the same on a worker: its paths are absolute, and its settings file is read here."""
    from glve_cedt.flows.runtime.plan import fresh_steps
    from glve_cedt.infra.settings_loading import PATHS, WORDS, as_overrides

    changes = request.changes()
    for key in PATHS:
        if changes.get(key) is not None and changes[key] not in WORDS.get(key, ()):
            changes[key] = absolute(changes[key])
    named = {"preset": request.preset, "variant": request.variant, "seeds": request.seeds}
    changes |= {name: value for name, value in named.items() if value}  # for flows that lack these parameters
    request = replace(request, sources=request.sources.absolute(), fresh=fresh_steps(request.fresh))
    return replace(request, config=None, overrides=None, deployed_overrides=as_overrides(changes))
