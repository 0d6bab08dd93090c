"""`glve score`, `glve label` and `glve compare`."""

from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from glve_cedt.flows.cli.options import Chexbert, JsonOption, emit
from glve_cedt.infra.errors import InputError

app = typer.Typer()

ALL_METRICS = "bleu,meteor,rouge,cider,clinical,diversity"
REPORT_FILE = "CSV, TSV, Excel, JSON or JSON Lines with an id and a report"
REFERENCE_FILE = f"{REPORT_FILE}; an annotation.json; or a manifest."
FILE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".json", ".jsonl", ".parquet")

On = Annotated[str, typer.Option(help="The split to score, where the references have splits: train, val or test.")]
ProtocolOption = Annotated[
    str, typer.Option(help="r2gen, as published scores are computed, or full. Without a training split it is full.")
]
Metrics = Annotated[
    str, typer.Option(help="Which scores, separated by commas. meteor needs Java, and chexbert --chexbert.")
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
    from glve_cedt.components.evaluation.reports.scoring import evaluate_reports, score_document
    from glve_cedt.components.reporting.terminal import evaluation_text, paragraphs

    evaluation, pairing = evaluate_reports(
        predictions,
        references,
        on=on,
        protocol=protocol,
        metrics=metrics,
        lexicon=lexicon,
        partial=partial,
        section=section,
        chexbert=chexbert,
    )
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
    from glve_cedt.components.reporting.terminal import findings_line
    from glve_cedt.components.text.labeller.labels import label as label_report
    from glve_cedt.components.text.labeller.lexicon import load_lexicon
    from glve_cedt.components.text.sections import section_named

    phrases = load_lexicon(lexicon)
    texts = read_reports(reports, section_named(section), needs_ids=False)
    labels = {id: label_report(text, phrases) for id, text in texts.items()}
    emit(
        as_json,
        [{"id": id, "findings": findings} for id, findings in labels.items()],
        "\n".join(f"{id}\t{findings_line(findings)}" for id, findings in labels.items()),
    )


@app.command()
def compare(
    a: Annotated[str, typer.Argument(help="A prediction file, a run id, a model version or an alias.")],
    b: Annotated[str, typer.Argument(help="The same, for the other system.")],
    references: Annotated[
        Path | None, typer.Option(help=f"{REFERENCE_FILE} By default, the data of the run or version.")
    ] = None,
    on: On = "test",
    protocol: ProtocolOption = "r2gen",
    metrics: Metrics = ALL_METRICS,
    lexicon: LexiconFile = None,
    partial: Partial = False,
    section: Section = "findings",
    chexbert: Chexbert = None,
    as_json: JsonOption = False,
) -> None:
    """Give each score of A minus that of B, with a paired bootstrap interval."""
    from glve_cedt.components.data.splits import split_named
    from glve_cedt.components.data.tables.report_files import read_references
    from glve_cedt.components.evaluation.reports.evaluation import compare as compare_reports
    from glve_cedt.components.evaluation.reports.scoring import choices, pair
    from glve_cedt.components.release.logged_runs import differing
    from glve_cedt.components.reporting.terminal import comparison_text, paragraphs, settings_text
    from glve_cedt.components.text.labeller.lexicon import load_lexicon
    from glve_cedt.components.text.sections import section_named

    protocol, chosen = choices(protocol, metrics, chexbert)
    phrases = load_lexicon(lexicon)
    split = split_named(on, "--on")
    section = section_named(section)
    first, second = _system(a, split, section), _system(b, split, section)
    manifest = first.manifest or second.manifest
    if references:
        studies = read_references(references, section)
    elif manifest:
        studies = read_references(manifest)  # its reports are the section that the run was trained on
    else:
        raise InputError(f"{a} and {b} are files, which bring no references. Add --references.")

    systems = {f"A ({first.name})": first.reports, f"B ({second.name})": second.reports}
    pairing = pair(systems, str(references or manifest), studies, on, partial)
    a_reports, b_reports = pairing.systems
    comparison = compare_reports(
        a_reports,
        b_reports,
        pairing.studies,
        pairing.split,
        protocol=protocol,
        metrics=chosen,
        lexicon=phrases,
        chexbert=chexbert,
    )
    a_settings, b_settings = differing([first.settings, second.settings])
    differences = settings_text({"A": a_settings, "B": b_settings}) if first.settings and second.settings else ""
    document = {"a": first.name, "b": second.name, **comparison.to_json()}
    document |= {"left_out": pairing.left_out, "settings": {"a": a_settings, "b": b_settings}}
    text = paragraphs(pairing.note(), comparison_text(comparison, first.name, second.name), differences)
    emit(as_json, document, text)


class System(NamedTuple):
    name: str
    reports: dict[str, str]
    manifest: Path | None  # the data that it was scored on. A file has neither this nor settings.
    settings: dict[str, str]


def _system(ref: str, split: str, section: str) -> System:
    from glve_cedt.components.data.tables.report_files import read_reports

    # A mistyped file name gets "no such file", not a search of the registry.
    if Path(ref).is_file() or Path(ref).suffix.lower() in FILE_SUFFIXES:
        return System(ref, read_reports(ref, section), None, {})

    from glve_cedt.components.release.logged_runs import logged_reports

    logged = logged_reports(ref, split)
    return System(logged.name, logged.reports, logged.manifest.path, logged.settings)
