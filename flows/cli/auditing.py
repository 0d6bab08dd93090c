"""`glve evaluate`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from glve_cedt.flows.cli.options import Chexbert, Device, InputCheck, JsonOption, ModelRef, Style, emit, takes_request
from glve_cedt.flows.runtime.request import SOURCES, Request
from glve_cedt.infra.config.names import one_of

NEEDED = ("glve_cedt.flows.evaluate", "glve_cedt.components.data.validation", "mlflow")

app = typer.Typer()


@app.command()
@takes_request(*SOURCES, "config", "overrides")
def evaluate(
    model: ModelRef = "champion",
    on: Annotated[
        str | None, typer.Option(metavar="all|val|test", help="Default: test where the data has splits, else all.")
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="sex,age,...", help="Subgroups: sex, age, projection, site, year or any column."),
    ] = None,
    groups: Annotated[
        str | None, typer.Option(metavar="TABLE", help="Columns for --by, beside the studies' ids.")
    ] = None,
    style: Style = None,
    input_check: InputCheck = True,
    metrics: Annotated[str | None, typer.Option(metavar="NAMES", help="As for `glve score`.")] = None,
    chexbert: Chexbert = None,
    device: Device = "auto",
    *,
    request: Request,
    as_json: JsonOption = False,
) -> None:
    """Audit a model on any data set: each finding, a blind baseline, and subgroups."""
    from glve_cedt.flows.runtime.in_process import prefect_running
    from glve_cedt.flows.runtime.plan import plan_audit

    on = one_of(on, ("all", "val", "test"), "split to score") if on else None
    request = _with_metrics(request, metrics, chexbert)
    if device != "auto":
        request = replace(request, overrides=[*(request.overrides or ()), f"device={device}"])
    plan_audit(request)  # bad input is refused before a server starts
    with prefect_running(*NEEDED):
        from glve_cedt.components.reporting.terminal import account_text
        from glve_cedt.flows.evaluate import evaluate as flow

        given = request.arguments_for(flow.fn)
        outcome = flow(model, on, by=by, groups=groups, style=style, input_check=input_check, **given)
    emit(
        as_json,
        outcome.to_json(),
        f"An audit of {outcome.model}\n\n{account_text(outcome.account)}\n\nReport page: {outcome.page}",
    )


def _with_metrics(request: Request, metrics: str | None, chexbert: str | None) -> Request:
    """The two options are short for settings."""
    if metrics is None and not chexbert:
        return request
    from glve_cedt.components.evaluation.reports.scorer import ALL_METRICS, Method

    names = Method.parse("full", ALL_METRICS if metrics is None else metrics, None, chexbert).metrics
    checkpoint = [f"evaluate.chexbert={Path(chexbert).expanduser().absolute()}"] if chexbert else []
    return replace(request, overrides=[*(request.overrides or ()), f"evaluate.metrics={','.join(names)}", *checkpoint])
