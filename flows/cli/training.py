"""`glve demo`, `run`, `ingest` and `reproduce`."""

import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from glve_cedt.flows.cli import options
from glve_cedt.flows.cli.output import JsonOption, emit
from glve_cedt.infra.errors import InputError, Refused

if TYPE_CHECKING:
    from glve_cedt.flows.outcome import Outcome
    from glve_cedt.flows.plan import Sources

EXAMPLES = 3

app = typer.Typer()


@app.command()
def demo(
    seeds: options.Seeds = None,
    overrides: options.Overrides = None,
    fresh: options.Fresh = None,
    as_json: JsonOption = False,
) -> None:
    """Run the whole pipeline on synthetic phantoms, with no download."""
    from glve_cedt.flows.plan import Sources

    _train(Sources(), "tiny", None, seeds, None, overrides, fresh, False, as_json)


@app.command()
def run(
    iu_xray: options.IuXray = None,
    chestxray14: options.Chestxray14 = None,
    studies: options.Studies = None,
    split: options.Split = None,
    chestxray14_split: options.Chestxray14Split = None,
    preset: options.Preset = None,
    variant: options.Variant = None,
    seeds: options.Seeds = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
    fresh: options.Fresh = None,
    promote: options.Promote = False,
    as_json: JsonOption = False,
) -> None:
    """Train, score and register a model. It resumes where it stopped."""
    from glve_cedt.flows.plan import Sources

    sources = _required(Sources(iu_xray, chestxray14, studies, split, chestxray14_split))
    _train(sources, preset, variant, seeds, config, overrides, fresh, promote, as_json)


@app.command()
def ingest(
    dataset: Annotated[str, typer.Argument(metavar="iu-xray|chestxray14|studies")],
    source: Annotated[str, typer.Argument(metavar="SRC")],
    split: Annotated[str | None, typer.Option(metavar="FILE", help="A split file, or `official` for NIH's.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a data set's manifest, and validate it."""
    from glve_cedt.components.data import ingest as ingestion
    from glve_cedt.components.data.manifest import excluded_path
    from glve_cedt.infra.config.loading import one_of
    from glve_cedt.infra.storage.workspace import Workspace

    workspace = Workspace.current()
    manifest = ingestion.ingest(one_of(dataset, ingestion.DATASETS, "data set"), source, workspace, split)
    workspace.claim()
    from glve_cedt.components.data.validation import validate

    validate(manifest, workspace).raise_if_failed()
    splits = ", ".join(f"{count:,} {name}" for name, count in manifest.splits.items())
    lines = [
        f"{manifest.rows:,} {'synthetic ' * manifest.synthetic}rows passed validation: {splits}.",
        *(f"Excluded, {reason}: {count:,}" for reason, count in manifest.excluded.items()),
        f"Fingerprint: {manifest.fingerprint}",
        f"Manifest: {manifest.path}",
        f"Exclusions: {excluded_path(manifest.path)}",
    ]
    document = asdict(manifest)
    emit(as_json, {"manifest": str(document.pop("path")), **document}, "\n".join(lines))


@app.command()
def reproduce(
    iu_xray: options.IuXray = None,
    chestxray14: options.Chestxray14 = None,
    studies: options.Studies = None,
    split: options.Split = None,
    chestxray14_split: options.Chestxray14Split = None,
    preset: options.Preset = None,
    seeds: options.Seeds = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
    fresh: options.Fresh = None,
    as_json: JsonOption = False,
) -> None:
    """Train the paper's seven variants, and write its three tables."""
    from glve_cedt.flows.in_process import prefect_running
    from glve_cedt.flows.plan import Sources, fresh_steps, plan_reproduction

    sources = _required(Sources(iu_xray, chestxray14, studies, split, chestxray14_split))
    preset = plan_reproduction(sources, preset, seeds, config, overrides)["glve-cedt"].preset
    fresh = fresh_steps(fresh)
    with prefect_running():
        from glve_cedt.flows.reproduce import reproduce as flow

        result = flow(**vars(sources), preset=preset, seeds=seeds, config=config, overrides=overrides, fresh=fresh)
    document = {
        "run_id": result.run_id,
        "variants": {variant: outcome.to_json() for variant, outcome in result.variants.items()},
        "tables": list(map(str, result.tables)),
        "claims": list(map(asdict, result.claims)),
    }
    tables = [path.read_text(encoding="utf-8") for path in result.tables if path.suffix == ".md"]
    emit(as_json, document, "\n".join([*tables, f"As Markdown, CSV and LaTeX: {result.tables[0].parent}"]))


def _required(sources: "Sources") -> "Sources":
    if not sources.iu_xray and not sources.studies:
        raise InputError("There are no studies to train on. Pass --iu-xray SRC or --studies TABLE, or try `glve demo`.")
    return sources


def _train(
    sources: "Sources",
    preset: str | None,
    variant: str | None,
    seeds: str | None,
    config: str | None,
    overrides: list[str] | None,
    fresh: list[str] | None,
    promote: bool,
    as_json: bool,
) -> None:
    from glve_cedt.flows.in_process import prefect_running
    from glve_cedt.flows.plan import check_releasable, fresh_steps, plan_training

    settings = plan_training(sources, preset, variant, seeds, config, overrides)
    fresh = fresh_steps(fresh)
    if promote:
        check_releasable(settings)
    with prefect_running():
        from glve_cedt.flows.pipeline import train_glve_cedt

        chosen = {"preset": settings.preset, "variant": variant, "seeds": seeds, "config": config}
        parameters: dict[str, Any] = vars(sources) | chosen | {"overrides": overrides, "fresh": fresh}
        outcome = cast("Outcome", train_glve_cedt(**parameters, promote=promote))  # Prefect unwraps the state
    emit(as_json, outcome.to_json(), _text(outcome))
    if outcome.decision and outcome.decision.outcome == "refused":
        raise Refused(outcome.decision.summary)


def _text(outcome: "Outcome") -> str:
    from glve_cedt.components.reporting.terminal import summary_text

    def wrapped(label: str, text: str) -> str:
        return textwrap.fill(text, 100, initial_indent=f"  {label:<11}", subsequent_indent=" " * 13)

    parts = [summary_text(outcome.summary)]
    if outcome.synthetic:
        parts.insert(0, "SYNTHETIC DATA: these scores are for drawn phantoms, and say nothing about real X-rays.")
        parts += [
            f"Synthetic study {one.id}\n{wrapped('reference', one.reference)}\n{wrapped('generated', one.generated)}"
            for one in outcome.examples[:EXAMPLES]
        ]
    elif not outcome.published_split:
        parts.append("This is not the published split, so these scores don't compare with published ones.")
    where = [
        f"Candidate:   {outcome.best.version}",
        f"Report page: {outcome.page}",
        f"MLflow run:  {outcome.run_id}. `glve up` opens MLflow's UI and prints its address.",
    ]
    if outcome.decision and outcome.decision.outcome != "refused":
        where.append(outcome.decision.summary)
    return "\n\n".join([*parts, "\n".join(where)])
