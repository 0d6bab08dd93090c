"""`glve predict`, `serve`, `rexrank`, `listen` and `monitor`."""

import logging
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from glve_cedt.flows.cli.options import (
    Device,
    InputCheck,
    JsonOption,
    ModelRef,
    Style,
    emit,
    port_option,
    takes_request,
)
from glve_cedt.flows.runtime.request import MONITOR, Request
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import is_missing
from glve_cedt.infra.storage.workspace import Workspace

if TYPE_CHECKING:
    from glve_cedt.components.inference.predictor import Predictor
    from glve_cedt.components.monitoring.log import PredictionLog
    from glve_cedt.components.serving.given_studies import GivenStudy, Studies

PORT = 8000

Log = Annotated[bool, typer.Option("--log", help="Add each study to the prediction log, for `glve monitor`.")]

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command()
@takes_request("config", "overrides")
def predict(
    images: Annotated[
        list[Path] | None,
        typer.Argument(metavar="IMAGE...|FOLDER", help="A study's one or two images, or a folder of studies."),
    ] = None,
    frontal: Annotated[Path | None, typer.Option(metavar="IMAGE", help="An image that you know to be frontal.")] = None,
    lateral: Annotated[Path | None, typer.Option(metavar="IMAGE", help="An image that you know to be lateral.")] = None,
    table: Annotated[
        Path | None, typer.Option("--studies", metavar="TABLE", help="Many studies: id, and frontal, lateral or both.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a row for each study to .csv, .parquet or .jsonl.")
    ] = None,
    model: ModelRef = "champion",
    style: Style = None,
    input_check: InputCheck = True,
    device: Device = "auto",
    logs: Log = False,
    *,
    request: Request,
    as_json: JsonOption = False,
) -> None:
    """Write the report for a study, or for a folder or a table of them."""
    from glve_cedt.components.data.datasets.parsed import ImageFile
    from glve_cedt.components.release.references import open_model
    from glve_cedt.components.serving.given_studies import GivenStudy, find_studies, read_study_list
    from glve_cedt.components.serving.result_files import check_target

    given = [*((path, "") for path in images or ()), (frontal, "frontal"), (lateral, "lateral")]
    files = [ImageFile(str(path), view) for path, view in given if path]
    if bool(files) == bool(table):
        raise InputError("Give either one study's images or --studies TABLE, or a folder of studies.")
    if out:
        check_target(out, table)
    if table:
        wanted = read_study_list(table)
    elif images and len(files) == 1 and images[0].is_dir():
        wanted = find_studies(images[0], input_check)
    else:
        study = GivenStudy.checked(files)
        if study.error:
            raise InputError(study.error)
        return _predict_study(open_model(model, style, input_check, device), study, out, _log(logs, request), as_json)
    return _predict_studies(open_model(model, style, input_check, device), wanted, out, _log(logs, request), as_json)


def _log(is_wanted: bool, request: Request) -> "PredictionLog | None":
    if not is_wanted:
        return None
    from glve_cedt.components.monitoring.log import PredictionLog
    from glve_cedt.flows.runtime.plan import plan_use

    return PredictionLog(Workspace.current(), plan_use(request).storage.uri).check()


def _predict_study(
    predictor: "Predictor", study: "GivenStudy", out: Path | None, into: "PredictionLog | None", as_json: bool
) -> None:
    """A study that can't be read is an error, and leaves `out` as it is."""
    from glve_cedt.components.inference.account import StudyAccount
    from glve_cedt.components.serving.many_studies import read_each, result_of
    from glve_cedt.components.serving.result_files import result_row, write_results

    [answer] = read_each(predictor, {Path(study.files[0].path).name: study}, as_json and not out, into)
    result = result_of(predictor, answer, is_one_of_many=False)
    if "error" in result:
        raise InputError(result["error"])
    if out:
        row = result_row(result, study, answer.facts, predictor.name, predictor.model.assessed)
        write_results(out, [row], keep_earlier=bool(into))
        return _emit_written(as_json, predictor, out, rows=1, errors=0)
    del result["id"]
    return emit(as_json, result, StudyAccount.of(result | {"warnings": []}).text)  # those have gone to stderr


def _predict_studies(
    predictor: "Predictor", wanted: "Studies", out: Path | None, into: "PredictionLog | None", as_json: bool
) -> None:
    from glve_cedt.components.serving.many_studies import not_yet_logged, predict_into, results_of

    if out:
        rows = predict_into(out, predictor, wanted, into)
        return _emit_written(as_json, predictor, out, len(rows), _errors(rows))
    with into.holding_back() if into else nullcontext():  # a study that is logged is never printed again
        new = not_yet_logged(predictor, wanted, into) if into else wanted
        results = results_of(predictor, new, as_json, into)
        _errors(results)
        lines = (f"{result['id']}: {result.get('report') or 'Error: ' + result.get('error', '')}" for result in results)
        return emit(as_json, results, "\n".join(line.replace("\n", " ") for line in lines))


def _errors(results: list[dict[str, Any]]) -> int:
    """Warns of the studies that could not be read, and returns their number."""
    errors = sum(bool(result.get("error")) for result in results)
    if errors:
        log.warning("%d of %d studies could not be read. Their `error` says why.", errors, len(results))
    return errors


def _emit_written(as_json: bool, predictor: "Predictor", out: Path, rows: int, errors: int) -> None:
    document = {"out": str(out.absolute()), "studies": rows, "errors": errors, "model": predictor.name}
    emit(as_json, document, f"Wrote {rows} rows to {out}, {errors} of them errors. For research only.")


@app.command()
@takes_request("config", "overrides")
def serve(
    model: ModelRef = "champion",
    port: Annotated[int | None, port_option(PORT)] = None,
    style: Style = None,
    input_check: InputCheck = True,
    device: Device = "auto",
    logs: Log = False,
    *,
    request: Request,
) -> None:
    """Serve a model: a REST route, and a page to try a study."""
    from glve_cedt.components.release.references import FollowedModel
    from glve_cedt.infra.servers import choose_port

    port = choose_port(port, PORT, "--port")  # before the slow imports, so that a busy port is said at once

    from glve_cedt.components.serving.server import run_server

    with FollowedModel(model, style, input_check, device, for_the_log=logs) as followed:
        run_server(followed.current, port, _log(logs, request))


@app.command()
def rexrank(
    given: Annotated[Path, typer.Option("--input_json_file", metavar="FILE", help="ReXrank's studies.")],
    out: Annotated[Path, typer.Option("--save_json_file", metavar="FILE", help="The same, with model_prediction.")],
    root: Annotated[Path, typer.Option("--img_root_dir", metavar="DIR", help="Where the images' paths start.")],
    model: ModelRef = "champion",
    style: Annotated[
        str | None, typer.Option(metavar="grounded|conventional", help="Default: conventional, given a writer.")
    ] = None,
    device: Device = "auto",
    as_json: JsonOption = False,
) -> None:
    """Write reports into a file of the ReXrank leaderboard, with the options that it calls a model with."""
    from glve_cedt.components.release.references import open_model
    from glve_cedt.components.serving.result_files import check_target, read_rexrank, write_rexrank

    check_target(out, given, (".json",))
    document, studies = read_rexrank(given, root)
    predictor = open_model(model, input_check=False, device=device)
    predictor = predictor.with_options(style or predictor.styles[-1])

    from glve_cedt.components.serving.many_studies import results_of

    results = results_of(predictor, studies)
    errors = [result for result in results if "error" in result]
    for failed in errors:
        log.warning("Study %s gets an empty report: %s", failed["id"], failed["error"])
    write_rexrank(out, document, {result["id"]: result.get("report", "") for result in results})
    summary = {"out": str(out.absolute()), "studies": len(results), "errors": len(errors), "model": predictor.name}
    emit(as_json, summary, f"Wrote {len(results)} {predictor.style} reports to {out}, {len(errors)} of them empty.")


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
    from glve_cedt.components.serving.pacs import Destination, Station
    from glve_cedt.flows.runtime.plan import plan_use

    station, destination = Station.parse(host, port, ae_title, allow or ()), Destination.parse(send) if send else None
    settings = plan_use(request)

    from glve_cedt.components.monitoring.log import PredictionLog
    from glve_cedt.components.release.references import FollowedModel
    from glve_cedt.components.serving.listener import run_listener

    with FollowedModel(model, device=device, for_the_log=True) as followed:
        into = PredictionLog(Workspace.current(), settings.storage.uri).check()
        run_listener(followed.current, into, station, destination, settings.listen)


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
        from glve_cedt.components.reporting.account import account_text
        from glve_cedt.flows.monitor import monitor as flow

        given = request.arguments_for(flow.fn) | {"reports": signed, "reset_baseline": reset_baseline}
        state = flow(model, by, **given, return_state=True)
        outcome = state.result()
    if state.name == "Skipped":
        raise InputError(state.message)
    heading = f"Monitoring {outcome.model}"
    emit(as_json, outcome.to_json(), f"{heading}\n\n{account_text(outcome.account)}\n\nReport page: {outcome.page}")
