"""`glve predict` and `glve serve`."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from glve_cedt.flows.cli.options import ModelRef, port_option
from glve_cedt.flows.cli.output import JsonOption, emit
from glve_cedt.infra.errors import InputError

PORT = 8000

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command()
def predict(
    images: Annotated[
        list[Path] | None, typer.Argument(metavar="IMAGE...", help="A study's one or two images, in either order.")
    ] = None,
    frontal: Annotated[Path | None, typer.Option(metavar="IMAGE", help="An image that you know to be frontal.")] = None,
    lateral: Annotated[Path | None, typer.Option(metavar="IMAGE", help="An image that you know to be lateral.")] = None,
    studies: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="Many studies: id, and frontal, lateral or both.")
    ] = None,
    model: ModelRef = "champion",
    as_json: JsonOption = False,
) -> None:
    """Write the report for a study, or for a table of them."""
    from glve_cedt.components.data.parsed import ImageFile
    from glve_cedt.components.release.references import load
    from glve_cedt.components.serving.many_studies import read_many
    from glve_cedt.components.serving.study_images import GivenImage
    from glve_cedt.components.serving.study_list import check_files, read_study_list

    given = [*((path, "") for path in images or ()), (frontal, "frontal"), (lateral, "lateral")]
    one_study = [ImageFile(str(path), view) for path, view in given if path]
    if bool(one_study) == bool(studies):
        raise InputError("Give either one study's images or --studies TABLE.")
    wanted = read_study_list(studies) if studies else {"": check_files(one_study)}
    reporter = load(model)
    named = {f"{studies}, study {id}": [GivenImage(one.path, one.view) for one in wanted[id]] for id in wanted}
    predictions = read_many(reporter, named) if studies else map(reporter.read_study, named.values())
    results: list[dict[str, Any]] = []
    for (id, files), prediction in zip(wanted.items(), predictions, strict=True):
        for warning in prediction.warnings:
            log.warning(f"Study {id}: {warning}" if studies else warning)
        result = reporter.document(prediction, [file.path for file in files])
        results.append({"id": id, **result} if studies else result)
    if studies:
        emit(as_json, results, "\n".join(f"{result['id']}: {result['report']}" for result in results))
    else:
        findings = {name: state for name, state in prediction.findings.items() if name != "no_finding"}
        stated = [f"{name.replace('_', ' ')} ({state})" for name, state in findings.items() if state != "absent"]
        footer = f"Findings: {', '.join(stated) or 'none stated'}\nModel: {reporter.name}. For research only."
        emit(as_json, results[0], f"{prediction.report}\n\n{footer}")


@app.command()
def serve(
    model: ModelRef = "champion",
    port: Annotated[int | None, port_option(PORT)] = None,
) -> None:
    """Serve a model: a REST route, and a page to try a study."""
    from glve_cedt.components.release.references import load
    from glve_cedt.infra.servers.local import choose_port

    port = choose_port(port, PORT, "--port")  # before the slow imports, so that a busy port is said at once

    from glve_cedt.components.serving.server import run_server

    run_server(load(model), port)
