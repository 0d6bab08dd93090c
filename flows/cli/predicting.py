"""`glve predict`, `serve` and `rexrank`."""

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
from glve_cedt.flows.runtime.request import Request
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.workspace import Workspace

if TYPE_CHECKING:
    from glve_cedt.components.inference.predictor import Predictor
    from glve_cedt.components.monitoring.log import PredictionLog
    from glve_cedt.components.serving.batch.study_list import GivenStudy, Studies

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
    from glve_cedt.components.data.ingestion.parsed import ImageFile
    from glve_cedt.components.release.references import open_model
    from glve_cedt.components.serving.batch.result_table import check_target
    from glve_cedt.components.serving.batch.study_folder import find_studies
    from glve_cedt.components.serving.batch.study_list import GivenStudy, read_study_list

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
    from glve_cedt.components.serving.batch.many_studies import read_each, result_of
    from glve_cedt.components.serving.batch.result_table import result_row, write_results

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
    from glve_cedt.components.serving.batch.many_studies import not_yet_logged, results_of
    from glve_cedt.components.serving.batch.resuming import predict_into

    if out:
        rows = predict_into(out, predictor, wanted, into)
        return _emit_written(as_json, predictor, out, len(rows), _errors(rows))
    with into.holding_back() if into else nullcontext():  # a study that is logged is never printed again
        results = list(
            results_of(predictor, not_yet_logged(predictor, wanted, into) if into else wanted, as_json, into)
        )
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
    from glve_cedt.components.release.following import FollowedModel
    from glve_cedt.infra.servers.local import choose_port

    port = choose_port(port, PORT, "--port")  # before the slow imports, so that a busy port is said at once

    from glve_cedt.components.serving.http.server import run_server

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
    from glve_cedt.components.serving.batch.result_table import check_target
    from glve_cedt.components.serving.batch.rexrank import read_rexrank, write_rexrank

    check_target(out, given, (".json",))
    document, studies = read_rexrank(given, root)
    predictor = open_model(model, input_check=False, device=device)
    predictor = predictor.with_options(style or predictor.styles[-1])

    from glve_cedt.components.serving.batch.many_studies import results_of

    results = list(results_of(predictor, studies))
    errors = [result for result in results if "error" in result]
    for failed in errors:
        log.warning("Study %s gets an empty report: %s", failed["id"], failed["error"])
    write_rexrank(out, document, {result["id"]: result.get("report", "") for result in results})
    summary = {"out": str(out.absolute()), "studies": len(results), "errors": len(errors), "model": predictor.name}
    emit(as_json, summary, f"Wrote {len(results)} {predictor.style} reports to {out}, {len(errors)} of them empty.")
