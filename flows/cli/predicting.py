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
    from glve_cedt.components.data.parsed import ImageFile
    from glve_cedt.components.release.references import load
    from glve_cedt.components.serving.result_table import check_target, write_results
    from glve_cedt.components.serving.study_folder import find_studies
    from glve_cedt.components.serving.study_list import check_files, read_study_list

    given = [*((path, "") for path in images or ()), (frontal, "frontal"), (lateral, "lateral")]
    files = [ImageFile(str(path), view) for path, view in given if path]
    if bool(files) == bool(studies):
        raise InputError("Give either one study's images or --studies TABLE, or a folder of studies.")
    if out:
        check_target(out, studies)
    folder = images[0] if images and len(files) == 1 and images[0].is_dir() else None
    if studies:
        wanted, goes_on = read_study_list(studies, lenient=bool(out)), bool(out)
    elif folder:
        wanted, goes_on = find_studies(folder, input_check), True
    else:
        wanted, goes_on = {Path(files[0].path).name: check_files(files)}, False
    reporter = load(model, style, input_check)

    from glve_cedt.components.serving.many_studies import results_of

    results = list(results_of(reporter, wanted, goes_on, studies))
    errors = sum("error" in one for one in results)
    if errors:
        log.warning("%d of %d studies could not be read. Their `error` says why.", errors, len(results))
    if out:
        write_results(out, results, reporter.assessed)
        document = {"out": str(out.absolute()), "studies": len(results), "errors": errors, "model": reporter.name}
        emit(as_json, document, f"Wrote {len(results)} rows to {out}, {errors} of them errors. For research only.")
    elif studies or folder:
        emit(
            as_json,
            results,
            "\n".join(f"{one['id']}: {one.get('report', 'Error: ' + one.get('error', ''))}" for one in results),
        )
    else:
        from glve_cedt.components.reporting.reader_text import prediction_text

        del results[0]["id"]
        emit(as_json, results[0], prediction_text(results[0]))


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

    from glve_cedt.components.serving.server import run_server

    run_server(load(model, style, input_check), port)
