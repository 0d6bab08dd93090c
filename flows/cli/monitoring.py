"""`glve listen` and `glve monitor`."""

from typing import Annotated

import typer

from glve_cedt.flows.cli.options import Device, JsonOption, ModelRef, emit, takes_request
from glve_cedt.flows.runtime.request import MONITOR, Request
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.addresses import is_missing
from glve_cedt.infra.storage.workspace import Workspace

app = typer.Typer()


@app.command()
@takes_request("config", "overrides")
def listen(
    model: ModelRef = "champion",
    host: Annotated[str, typer.Option(metavar="H", help="Any address but a loopback one needs --allow.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes any free one.")] = 11112,
    ae_title: Annotated[str, typer.Option(metavar="AET")] = "GLVE",
    allow: Annotated[
        list[str] | None, typer.Option(metavar="AET[@ADDRESS]", help="A caller that may connect. May be repeated.")
    ] = None,
    send: Annotated[
        str | None, typer.Option(metavar="AET@HOST:PORT", help="Send each study's Structured Report there.")
    ] = None,
    device: Device = "auto",
    *,
    request: Request,
) -> None:
    """Take studies from a PACS, and log what the model says. Nothing goes back without --send."""
    from glve_cedt.components.serving.dicom.addresses import Destination, Station
    from glve_cedt.flows.runtime.plan import plan_use

    station, destination = Station.parse(host, port, ae_title, allow or ()), Destination.parse(send) if send else None
    settings, workspace = plan_use(request), Workspace.current()

    from glve_cedt.components.monitoring.log import PredictionLog
    from glve_cedt.components.release.following import FollowedModel
    from glve_cedt.components.serving.dicom.listener import run_listener

    with FollowedModel(model, device=device, for_the_log=True) as followed:
        run_listener(
            followed.current,
            PredictionLog(workspace, settings.storage.uri).check(),
            station,
            destination,
            settings.listen,
        )


@app.command()
@takes_request("columns", "config", "overrides")
def monitor(
    model: ModelRef = "champion",
    signed: Annotated[str | None, typer.Option("--reports", metavar="TABLE", help=MONITOR["reports"])] = None,
    by: Annotated[list[str] | None, typer.Option(metavar="month,station,...", help=MONITOR["by"])] = None,
    reset_baseline: Annotated[bool, typer.Option("--reset-baseline", help=MONITOR["reset_baseline"])] = False,
    *,
    request: Request,
    as_json: JsonOption = False,
) -> None:
    """Look for drift in the prediction log and, with signed reports, for broken bounds."""
    from glve_cedt.flows.runtime.in_process import prefect_running
    from glve_cedt.flows.runtime.plan import plan_use

    plan_use(request)  # bad input is refused before a server starts
    if signed and is_missing(signed):
        raise InputError(f"{signed} doesn't exist. Check the path.")
    with prefect_running("glve_cedt.flows.monitor", "mlflow"):
        from glve_cedt.components.reporting.terminal import account_text
        from glve_cedt.flows.monitor import monitor as flow

        given = request.arguments_for(flow.fn) | {"reports": signed, "reset_baseline": reset_baseline}
        state = flow(model, by, **given, return_state=True)
        outcome = state.result()
    if state.name == "Skipped":
        raise InputError(state.message)
    heading = f"Monitoring {outcome.model}"
    emit(as_json, outcome.to_json(), f"{heading}\n\n{account_text(outcome.account)}\n\nReport page: {outcome.page}")
