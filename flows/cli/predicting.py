"""`glve predict` and `glve serve`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from glve_cedt.flows.cli.options import InputCheck, ModelRef, Style, port_option
from glve_cedt.flows.cli.output import JsonOption, emit
from glve_cedt.infra.errors import InputError

PORT = 8000

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command()
def predict(
    images: Annotated[
        list[Path] | None,
        typer.Argument(metavar="IMAGE...|FOLDER", help="A study's one or two images, or a folder of studies."),
    ] = None,
    frontal: Annotated[Path | None, typer.Option(metavar="IMAGE", help="An image that you know to be frontal.")] = None,
    lateral: Annotated[Path | None, typer.Option(metavar="IMAGE", help="An image that you know to be lateral.")] = None,
    studies: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="Many studies: id, and frontal, lateral or both.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a row for each study to .csv, .parquet or .jsonl.")
    ] = None,
    model: ModelRef = "champion",
    style: Style = None,
    input_check: InputCheck = True,
    as_json: JsonOption = False,
) -> None:
    """Write the report for a study, or for a folder or a table of them."""
    from glve_cedt.components.data.ingestion.parsed import ImageFile
    from glve_cedt.components.release.references import load
    from glve_cedt.components.serving.batch.result_table import check_target
    from glve_cedt.components.serving.batch.study_folder import find_studies
    from glve_cedt.components.serving.batch.study_list import GivenStudy, read_study_list

    given = [*((path, "") for path in images or ()), (frontal, "frontal"), (lateral, "lateral")]
    files = [ImageFile(str(path), view) for path, view in given if path]
    if bool(files) == bool(studies):
        raise InputError("Give either one study's images or --studies TABLE, or a folder of studies.")
    if out:
        check_target(out, studies)
    folder = images[0] if images and len(files) == 1 and images[0].is_dir() else None
    if studies:
        wanted = read_study_list(studies)
    elif folder:
        wanted = find_studies(folder, input_check)
    else:
        study = GivenStudy.checked(files)
        if study.error:
            raise InputError(study.error)
        wanted = {Path(files[0].path).name: study}
    predictor = load(model, style, input_check)

    from glve_cedt.components.serving.batch.many_studies import results_of
    from glve_cedt.components.serving.batch.resuming import predict_into

    is_one_study = not (studies or folder)
    results = predict_into(out, predictor, wanted) if out else list(results_of(predictor, wanted))
    errors = [result["error"] for result in results if result.get("error")]
    if errors and is_one_study:
        raise InputError(errors[0])
    if errors:
        log.warning("%d of %d studies could not be read. Their `error` says why.", len(errors), len(results))
    if out:
        document = {"out": str(out.absolute()), "studies": len(results), "errors": len(errors), "model": predictor.name}
        emit(as_json, document, f"Wrote {len(results)} rows to {out}, {len(errors)} of them errors. For research only.")
    elif is_one_study:
        from glve_cedt.components.reporting.reader_text import prediction_text

        del results[0]["id"]
        emit(as_json, results[0], prediction_text(results[0]))
    else:
        lines = (f"{result['id']}: {result.get('report') or 'Error: ' + result.get('error', '')}" for result in results)
        emit(as_json, results, "\n".join(lines))


@app.command()
def serve(
    model: ModelRef = "champion",
    port: Annotated[int | None, port_option(PORT)] = None,
    style: Style = None,
    input_check: InputCheck = True,
) -> None:
    """Serve a model: a REST route, and a page to try a study."""
    from glve_cedt.components.release.references import load
    from glve_cedt.infra.servers.local import choose_port

    port = choose_port(port, PORT, "--port")  # before the slow imports, so that a busy port is said at once

    from glve_cedt.components.serving.http.server import run_server

    run_server(load(model, style, input_check), port)
