"""`glve adapt` and `glve import`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from glve_cedt.flows.cli.options import JsonOption, ModelRef, emit, takes_request
from glve_cedt.flows.runtime.request import SOURCES, Request
from glve_cedt.infra.errors import Refused
from glve_cedt.infra.storage.workspace import Workspace

if TYPE_CHECKING:
    from glve_cedt.flows.tasks.adapting import AdaptOutcome

NEEDED = ("glve_cedt.flows.adapt", "glve_cedt.components.data.validation", "mlflow")

app = typer.Typer()


@app.command()
@takes_request(*SOURCES, "config", "overrides", "promote")
def adapt(model: ModelRef = "champion", *, request: Request, as_json: JsonOption = False) -> None:
    """Fit a model to your site, from a few hundred labelled studies."""
    from glve_cedt.flows.runtime.in_process import prefect_running
    from glve_cedt.flows.runtime.plan import plan_adaptation

    plan_adaptation(request)  # bad input is refused before a server starts
    with prefect_running(*NEEDED):
        from glve_cedt.flows.adapt import adapt as flow

        outcome = cast("AdaptOutcome", flow(model, **request.arguments_for(flow.fn)))  # Prefect unwraps the state
    emit(as_json, outcome.to_json(), _text(outcome))
    if outcome.decision and outcome.decision.outcome == "refused":
        raise Refused(outcome.decision.summary)


@app.command(name="import")
@takes_request("config", "overrides")
def import_model(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="One that `glve export` wrote.")],
    elsewhere: Annotated[bool, typer.Option("--elsewhere", help="Its patients are another hospital's.")] = False,
    *,
    request: Request,
    as_json: JsonOption = False,
) -> None:
    """Register an exported model as the candidate. None of the folder's code is run."""
    from glve_cedt.components.release.importing import import_export
    from glve_cedt.components.release.references import name_candidate
    from glve_cedt.flows.runtime.plan import plan_audit
    from glve_cedt.infra.mlflow.registry import Registry
    from glve_cedt.infra.mlflow.tracking import Tracker

    settings = plan_audit(request)
    registry = Registry(Tracker(Workspace.current(), settings.storage.uri, settings.tracking.experiment))
    version = import_export(registry, folder.expanduser(), elsewhere)
    name_candidate(registry, version)
    document = {"model": version.name, "model_version": version.number, "run_id": version.run_id}
    emit(as_json, document, f"{version} is the candidate. `glve models candidate` prints its card.")


def _text(outcome: "AdaptOutcome") -> str:
    from glve_cedt.components.reporting.terminal import account_text

    places = f"Model:       {outcome.version}, from {outcome.scores.parent}\nReport page: {outcome.page}"
    return f"{account_text(outcome.account)}\n\n{places}"
