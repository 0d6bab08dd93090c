"""`glve score`, `glve label` and `glve compare`."""

from pathlib import Path
from typing import Annotated

import typer

from glve_cedt.flows.cli.options import Chexbert, JsonOption, Style, emit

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
    from glve_cedt.components.evaluation.reports.scorer import Method
    from glve_cedt.components.evaluation.reports.scoring import evaluate_reports, score_document
    from glve_cedt.components.reporting.scores import evaluation_text
    from glve_cedt.components.reporting.terminal import paragraphs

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
    from glve_cedt.components.data.tables.report_files import read_reports
    from glve_cedt.components.text.labeller.labels import label as label_report
    from glve_cedt.components.text.labeller.lexicon import load_lexicon
    from glve_cedt.components.text.sections import section_named

    phrases = load_lexicon(lexicon)
    texts = read_reports(reports, section_named(section), needs_ids=False)
    labels = {id: label_report(text, phrases) for id, text in texts.items()}
    emit(
        as_json,
        [{"id": id, "findings": findings} for id, findings in labels.items()],
        "\n".join(f"{id}\t{_findings_line(findings)}" for id, findings in labels.items()),
    )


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
    from glve_cedt.components.evaluation.reports.scorer import Method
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
