"""`glve score`, `label`, `compare`, `evaluate`, `adapt` and `import`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from glve_cedt.flows.cli.options import (
    Chexbert,
    Device,
    InputCheck,
    JsonOption,
    ModelRef,
    Style,
    emit,
    prefect_for,
    takes_request,
)
from glve_cedt.flows.runtime.request import SOURCES, Request
from glve_cedt.infra.errors import Refused, one_of
from glve_cedt.infra.storage.workspace import Workspace

if TYPE_CHECKING:
    from glve_cedt.flows.adapt import AdaptOutcome

app = typer.Typer()

ALL_METRICS = "bleu,meteor,rouge,cider,clinical,diversity"
REPORT_FILE = "CSV, TSV, Excel, JSON or JSON Lines with an id and a report"
REFERENCE_FILE = f"{REPORT_FILE}; an annotation.json; or a manifest."

On = Annotated[str, typer.Option(help="The split to score, where the references have splits: train, val or test.")]
ProtocolOption = Annotated[
    str, typer.Option(help="r2gen, as published scores are computed, or full. Without a training split it is full.")
]
Metrics = Annotated[
    str,
    typer.Option(
        help="Which scores, with commas. meteor needs Java, and chexbert --chexbert. Your own: module:function."
    ),
]
LexiconFile = Annotated[Path | None, typer.Option(help="A YAML file of phrases to add to the labeller's lexicon.")]
Section = Annotated[str, typer.Option(help="What is read of a report with sections: findings, impression or both.")]
Partial = Annotated[
    bool,
    typer.Option("--partial", help="Score the studies that every file has, and name the others, instead of stopping."),
]


@app.command()
def score(
    predictions: Annotated[Path, typer.Argument(help=f"{REPORT_FILE}.")],
    references: Annotated[Path, typer.Option(help=REFERENCE_FILE)],
    on: On = "test",
    protocol: ProtocolOption = "r2gen",
    metrics: Metrics = ALL_METRICS,
    lexicon: LexiconFile = None,
    partial: Partial = False,
    section: Section = "findings",
    chexbert: Chexbert = None,
    as_json: JsonOption = False,
) -> None:
    """Score any system's reports, beside two baselines that never see the image."""
    from glve_cedt.components.evaluation.scorer import Method
    from glve_cedt.components.evaluation.scoring import evaluate_reports, score_document
    from glve_cedt.components.reporting.account import paragraphs
    from glve_cedt.components.reporting.score_tables import evaluation_text

    method = Method.parse(protocol, metrics, lexicon, chexbert)
    evaluation, pairing = evaluate_reports(predictions, references, method, on, partial, section)
    emit(as_json, score_document(evaluation, pairing), paragraphs(pairing.note(), evaluation_text(evaluation)))


@app.command()
def label(
    reports: Annotated[Path, typer.Argument(help=REFERENCE_FILE)],
    lexicon: LexiconFile = None,
    section: Section = "both",
    as_json: JsonOption = False,
) -> None:
    """List the findings that each report states as present, absent or uncertain."""
    from glve_cedt.components.data.report_files import read_reports
    from glve_cedt.components.text.labeller.labels import label as label_report
    from glve_cedt.components.text.labeller.lexicon import load_lexicon
    from glve_cedt.components.text.sections import section_named

    phrases = load_lexicon(lexicon)
    texts = read_reports(reports, section_named(section), needs_ids=False)
    labels = {id: label_report(text, phrases) for id, text in texts.items()}
    text = "\n".join(f"{id}\t{_findings_line(findings)}" for id, findings in labels.items())
    emit(as_json, [{"id": id, "findings": findings} for id, findings in labels.items()], text)


@app.command()
def compare(
    a: Annotated[str, typer.Argument(help="A prediction file, a version, an alias, or the ids or names of runs.")],
    b: Annotated[str, typer.Argument(help="The same, for the other system.")],
    references: Annotated[
        Path | None, typer.Option(help=f"{REFERENCE_FILE} By default, the data of the run or version.")
    ] = None,
    on: Annotated[
        str | None, typer.Option(help="The split. Default: the first of test, val and all that both have.")
    ] = None,
    style: Style = None,
    by: Annotated[
        str | None, typer.Option(metavar="SCORE", help="The score that decides. Default: clinical_micro_f1, or bleu_4.")
    ] = None,
    protocol: ProtocolOption = "r2gen",
    metrics: Metrics = ALL_METRICS,
    lexicon: LexiconFile = None,
    partial: Partial = False,
    section: Section = "findings",
    chexbert: Chexbert = None,
    as_json: JsonOption = False,
) -> None:
    """Give each score of A minus that of B, with an interval over the studies and the seeds."""
    from glve_cedt.components.evaluation.scorer import Method
    from glve_cedt.components.experiments.comparing import compare_systems
    from glve_cedt.components.text.sections import section_named

    method = Method.parse(protocol, metrics, lexicon, chexbert)
    compared = compare_systems([a, b], references, on, style, method, partial, section_named(section), by)
    emit(as_json, compared.to_json(), compared.text())


def _findings_line(findings: dict[str, str]) -> str:
    groups = {
        state: [finding for finding in findings if findings[finding] == state]
        for state in ("present", "uncertain", "absent")
    }
    return "; ".join(f"{state}: {', '.join(names)}" for state, names in groups.items() if names) or "nothing stated"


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
    from glve_cedt.flows.runtime.plan import plan_audit

    on = one_of(on, ("all", "val", "test"), "split to score") if on else None
    overrides = [*(request.overrides or ()), *_as_settings(metrics, chexbert, device)]
    request = replace(request, overrides=overrides or None)
    plan_audit(request)
    with prefect_for("evaluate"):
        from glve_cedt.components.reporting.account import account_text
        from glve_cedt.flows.evaluate import evaluate as flow

        given = request.arguments_for(flow.fn)
        outcome = flow(model, on, by=by, groups=groups, style=style, input_check=input_check, **given)
    text = f"An audit of {outcome.model}\n\n{account_text(outcome.account)}\n\nReport page: {outcome.page}"
    emit(as_json, outcome.to_json(), text)


def _as_settings(metrics: str | None, chexbert: str | None, device: str) -> Iterator[str]:
    """The overrides that these options are short for."""
    if metrics is not None or chexbert:
        from glve_cedt.components.evaluation.scorer import Method

        names = Method.parse("full", ALL_METRICS if metrics is None else metrics, None, chexbert).metrics
        yield f"evaluate.metrics={','.join(names)}"
    if chexbert:
        yield f"evaluate.chexbert={Path(chexbert).expanduser().absolute()}"
    if device != "auto":
        yield f"device={device}"


@app.command()
@takes_request(*SOURCES, "config", "overrides", "promote")
def adapt(model: ModelRef = "champion", *, request: Request, as_json: JsonOption = False) -> None:
    """Fit a model to your site, from a few hundred labelled studies."""
    from glve_cedt.flows.runtime.plan import plan_adaptation

    plan_adaptation(request)
    with prefect_for("adapt"):
        from glve_cedt.components.reporting.account import account_text
        from glve_cedt.flows.adapt import adapt as flow

        outcome = cast("AdaptOutcome", flow(model, **request.arguments_for(flow.fn)))  # Prefect unwraps the state
    places = f"Model:       {outcome.version}, from {outcome.scores.parent}\nReport page: {outcome.page}"
    emit(as_json, outcome.to_json(), f"{account_text(outcome.account)}\n\n{places}")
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
    from glve_cedt.components.release.packaging import import_export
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
