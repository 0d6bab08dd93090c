"""`glve predict` and `glve serve`."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from glve_cedt.flows.cli.options import ModelRef
from glve_cedt.flows.cli.output import JsonOption, emit
from glve_cedt.infra.errors import InputError

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command()
def predict(
    images: Annotated[
        list[Path] | None, typer.Argument(metavar="IMAGE...", help="A study's one or two images, in either order.")
    ] = None,
    studies: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="Many studies: id, frontal and optionally lateral.")
    ] = None,
    model: ModelRef = "champion",
    as_json: JsonOption = False,
) -> None:
    """Write the report for a study, or for a table of them."""
    from glve_cedt.components.release.references import load
    from glve_cedt.components.serving.study_list import check_images, read_study_list
    from glve_cedt.infra.progress import track

    if bool(images) == bool(studies):
        raise InputError("Give either one study's images or --studies TABLE.")
    wanted = read_study_list(studies) if studies else {"": check_images(images or [])}
    reporter = load(model)
    results: list[dict[str, Any]] = []
    for id, files in track(wanted.items(), "Writing reports", len(wanted)):
        prediction = reporter.read(*files)
        for warning in prediction.warnings:
            log.warning(f"Study {id}: {warning}" if studies else warning)
        result = reporter.document(prediction, list(map(str, files)))
        results.append({"id": id, **result} if studies else result)
    if studies:
        emit(as_json, results, "\n".join(f"{result['id']}: {result['report']}" for result in results))
    else:
        stated = [
            f"{name.replace('_', ' ')} ({state})" for name, state in prediction.findings.items() if state != "absent"
        ]
        footer = f"Findings: {', '.join(stated) or 'none stated'}\nModel: {reporter.name}. For research only."
        emit(as_json, results[0], f"{prediction.report}\n\n{footer}")


@app.command()
def serve(
    model: ModelRef = "champion",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="On 127.0.0.1. 0 takes any.")] = 8000,
) -> None:
    """Serve a model: a REST route, and a page to try a study."""
    from glve_cedt.components.release.references import load
    from glve_cedt.infra.servers.local import free_port

    port = free_port(port, "--port")  # before the slow imports, so that a busy port is said at once

    from glve_cedt.components.serving.server import run_server

    run_server(load(model), port)
