"""`glve rexrank`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from glve_cedt.flows.cli.options import ModelRef
from glve_cedt.flows.cli.output import JsonOption, emit

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command()
def rexrank(
    given: Annotated[Path, typer.Option("--input_json_file", metavar="FILE", help="ReXrank's studies.")],
    out: Annotated[Path, typer.Option("--save_json_file", metavar="FILE", help="The same, with model_prediction.")],
    root: Annotated[Path, typer.Option("--img_root_dir", metavar="DIR", help="Where the images' paths start.")],
    model: ModelRef = "champion",
    style: Annotated[
        str | None, typer.Option(metavar="grounded|conventional", help="Default: conventional, given a writer.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write reports into a file of the ReXrank leaderboard, with the options that it calls a model with."""
    from glve_cedt.components.release.references import open_model
    from glve_cedt.components.serving.batch.result_table import check_target
    from glve_cedt.components.serving.batch.rexrank import read_rexrank, write_rexrank

    check_target(out, given, (".json",))
    document, studies = read_rexrank(given, root)
    predictor = open_model(model, input_check=False)
    predictor = predictor.with_options(style or predictor.styles[-1])

    from glve_cedt.components.serving.batch.many_studies import results_of

    results = list(results_of(predictor, studies))
    errors = [result for result in results if "error" in result]
    for failed in errors:
        log.warning("Study %s gets an empty report: %s", failed["id"], failed["error"])
    write_rexrank(out, document, {result["id"]: result.get("report", "") for result in results})
    summary = {"out": str(out.absolute()), "studies": len(results), "errors": len(errors), "model": predictor.name}
    emit(as_json, summary, f"Wrote {len(results)} {predictor.style} reports to {out}, {len(errors)} of them empty.")
