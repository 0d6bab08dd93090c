"""`glve demo`, `run`, `status`, `sweep`, `ingest`, `reproduce` and `download`."""

import shutil
from dataclasses import asdict, replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from glve_cedt.components.data.data_source import KINDS, DataSource
from glve_cedt.components.data.records import WITH_OWN_TABLE, Study
from glve_cedt.flows.cli.options import JsonOption, emit, prefect_for, takes_request
from glve_cedt.flows.runtime.request import PASS_STUDIES, SOURCES, SWEEP, VARIANTS, Request
from glve_cedt.infra.errors import GlveError, InputError, Refused, one_of
from glve_cedt.infra.storage.workspace import Workspace

if TYPE_CHECKING:
    from glve_cedt.flows.tasks.summary import Outcome

SYNTHETIC = "SYNTHETIC DATA: these scores are for drawn phantoms, and say nothing about real X-rays."
EXAMPLES = 3

app = typer.Typer()


@app.command()
@takes_request("seeds", "overrides", "fresh", "name", "tags")
def demo(request: Request, as_json: JsonOption = False) -> None:
    """Run the whole pipeline on synthetic phantoms, with no download."""
    _train(replace(request, preset="tiny"), as_json)


@app.command()
@takes_request()
def run(
    request: Request,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what the run would do and cost.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Train, score and register a model. It resumes where it stopped."""
    _require_studies(request)
    if dry_run:
        _estimate(request, as_json)
    else:
        _train(request, as_json)


@app.command()
def status(as_json: JsonOption = False) -> None:
    """Say how far the workspace's running flows have come."""
    from glve_cedt.flows.runtime.status import running_flows, status_text

    flows = running_flows(Workspace.current())
    emit(as_json, flows, "\n".join(map(status_text, flows)) or "No flow is running.")


@app.command()
@takes_request(*SOURCES, "preset", "variant", "seeds", "config", "overrides")
def sweep(
    tries: Annotated[list[str] | None, typer.Option("--try", metavar="KEY=A,B,C", help=SWEEP["tries"])] = None,
    trials: Annotated[int | None, typer.Option(metavar="N", help=SWEEP["trials"])] = None,
    metric: Annotated[str | None, typer.Option(metavar="NAME", help=SWEEP["metric"])] = None,
    *,
    request: Request,
    as_json: JsonOption = False,
) -> None:
    """Try settings on the validation split, and rank them. It registers nothing."""
    from glve_cedt.components.reporting.account import paragraphs, table, wrap
    from glve_cedt.flows.runtime.plan import SweepPlan

    request = SweepPlan.of(request, tries, trials, metric).request
    with prefect_for("train"):
        from glve_cedt.flows.sweep import sweep as flow

        outcome = flow(tries, trials, metric, **request.arguments_for(flow.fn))
    ending = f"To train with the best settings, give `glve run` the same data and --config {outcome.config}"
    emit(as_json, outcome.to_json(), paragraphs(table(*outcome.table), wrap(outcome.verdict), ending))


@app.command()
@takes_request("columns", "reports", "config", "overrides")
def ingest(
    dataset: Annotated[str, typer.Argument(metavar="KIND", help=f"One of {', '.join(KINDS)}.")],
    source: Annotated[str, typer.Argument(metavar="SRC")],
    split: Annotated[str | None, typer.Option(metavar="FILE", help="A split file, or `official` for NIH's.")] = None,
    *,
    request: Request,
    as_json: JsonOption = False,
) -> None:
    """Write a data set's manifest, and validate it."""
    from glve_cedt.components.data.datasets.parsed import length_warning
    from glve_cedt.components.data.ingest import counts_note, ingest_source, required_splits
    from glve_cedt.components.data.manifest import excluded_path, read_report_column
    from glve_cedt.flows.runtime.plan import plan_use

    workspace, options, settings = Workspace.current(), request.sources, plan_use(request)
    given = DataSource(one_of(dataset, KINDS, "data set"), source, split, options.reports, tuple(options.columns or ()))
    manifest = ingest_source(given, workspace, show=partial(typer.echo, err=True), sides=None)
    from glve_cedt.components.data.validation import validate

    validate(manifest, workspace, required_splits(manifest), settings.validation.expectations).raise_if_failed()
    sets_its_length = manifest.dataset in WITH_OWN_TABLE and "max_tokens" not in settings.text.model_fields_set
    warning = "" if sets_its_length else length_warning(read_report_column(manifest), settings.text.max_tokens)
    if warning:
        typer.echo(warning, err=True)
    splits = ", ".join(f"{count:,} {name}" for name, count in manifest.splits.items())
    lines = [
        f"{manifest.rows:,} {'synthetic rows' if manifest.synthetic else 'rows'} passed validation: {splits}.",
        counts_note(manifest),
        *(f"Excluded, {reason}: {count:,}" for reason, count in manifest.excluded.items()),
        f"Fingerprint: {manifest.fingerprint}",
        f"Manifest: {manifest.path}",
        f"Exclusions: {excluded_path(manifest.path)}",
    ]
    document = asdict(manifest)
    emit(as_json, {"manifest": str(document.pop("path")), **document}, "\n".join(lines))


@app.command()
@takes_request(*SOURCES, "preset", "seeds", "config", "overrides", "fresh", "name", "tags")
def reproduce(
    variants: Annotated[
        list[str] | None, typer.Option("--variant", metavar="NAME", help=f"{VARIANTS} May be repeated.")
    ] = None,
    *,
    request: Request,
    as_json: JsonOption = False,
) -> None:
    """Train the paper's seven variants, and write its three tables."""
    from glve_cedt.flows.runtime.plan import plan_reproduction

    _require_studies(request)
    settings, *_ = plan_reproduction(request, variants).values()
    request = replace(request, preset=settings.preset)
    with prefect_for("train"):
        from glve_cedt.flows.reproduce import reproduce as flow

        result = flow(variants, **request.arguments_for(flow.fn))
    document = {
        "run_id": result.run_id,
        "variants": {variant: outcome.to_json() for variant, outcome in result.variants.items()},
        "tables": list(map(str, result.tables)),
        "claims": list(map(asdict, result.claims)),
    }
    tables = [path.read_text(encoding="utf-8") for path in result.tables if path.suffix == ".md"]
    emit(as_json, document, "\n".join([*tables, f"As Markdown, CSV and LaTeX: {result.tables[0].parent}"]))


def _require_studies(request: Request) -> None:
    if not request.sources.each():
        raise InputError(f"There are no studies to train on. {PASS_STUDIES}, or try `glve demo`.")


def _estimate(request: Request, as_json: bool) -> None:
    from glve_cedt.components.reporting.account import paragraphs, table
    from glve_cedt.flows.costing.estimate import dry_run
    from glve_cedt.flows.runtime.status import duration

    cost = dry_run(request)
    rows = [[step.name, "reused" if step.reused else duration(step.seconds)] for step in cost.steps]
    emit(as_json, cost.to_json(), paragraphs(table(["step", "time"], rows), cost.summary))


def _train(request: Request, as_json: bool) -> None:
    from glve_cedt.flows.runtime.plan import plan_training

    request = replace(request, preset=plan_training(request).preset)
    with prefect_for("train"):
        from glve_cedt.flows.train import train_glve_cedt as flow

        outcome = cast("Outcome", flow(**request.arguments_for(flow.fn)))  # Prefect unwraps the state
    emit(as_json, outcome.to_json(), _text(outcome))
    if outcome.decision and outcome.decision.outcome == "refused":
        raise Refused(outcome.decision.summary)


def _text(outcome: "Outcome") -> str:
    from glve_cedt.components.reporting.account import account_text

    writers, versions = outcome.writers, outcome.versions
    parts = [SYNTHETIC] if outcome.synthetic else []
    if writers and outcome.synthetic:
        parts += [_example_text(study, generated) for study, generated, _ in writers.examples[:EXAMPLES]]
    parts.append(account_text(outcome.account))
    if writers and not (outcome.synthetic or writers.published_split):
        parts.append("This is not the published split, so these scores don't compare with published ones.")
    places = [f"Candidate:   {versions.best}"]
    if not versions.is_candidate:
        places = [f"Model:       {versions.best}. Test scoring was off, so the candidate stays as it was."]
    if writers:
        places.append(f"Report page: {writers.page}")
    places.append(f"MLflow run:  {outcome.run_link or f'{outcome.run_id}. `glve up` prints a link to the runs.'}")
    if outcome.decision and outcome.decision.outcome != "refused":
        places.append(outcome.decision.summary)
    return "\n\n".join([*parts, "\n".join(places)])


def _example_text(study: Study, generated: str) -> str:
    from glve_cedt.components.reporting.account import wrap

    first, *others = generated.split("\n")
    lines = [
        wrap(study.report, "  reference  "),
        wrap(first, "  generated  "),
        *(wrap(line, " " * 13) for line in others),
    ]
    return "\n".join([f"Synthetic study {study.id}", *lines])


class Dataset(StrEnum):
    IU_XRAY = "iu-xray"
    CHESTXRAY14 = "chestxray14"
    WEIGHTS = "weights"


@app.command()
@takes_request("preset", "variant", "config", "overrides")
def download(
    dataset: Dataset,
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="Where a data set's archives go.")] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Fetch just this archive, such as images_001.tar.gz.")
    ] = None,
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="Fetch URL/NAME in place of the official addresses.")
    ] = None,
    *,
    request: Request,
    as_json: JsonOption = False,
) -> None:
    """Fetch a data set's official archives, or the starting weights of a preset. Run it again to resume."""
    if dataset == Dataset.WEIGHTS:
        if folder or only or mirror:
            raise InputError("Weights take no folder, --only or --mirror. HF_HOME and HF_ENDPOINT name theirs.")
        _weights(request, as_json)
    elif folder:
        _archives(dataset, folder, only, mirror, as_json)
    else:
        raise InputError(f"Name a folder for the archives: glve download {dataset} DIR.")


def _weights(request: Request, as_json: bool) -> None:
    """Without a variant, for the default one and the paper's."""
    from huggingface_hub.constants import HF_HOME

    from glve_cedt.flows.runtime.plan import settings_of
    from glve_cedt.flows.tasks.pretraining import starting_files
    from glve_cedt.infra.settings import PAPER_MODEL

    named = settings_of(request)
    plans = [named, settings_of(replace(request, preset=named.preset, variant=request.variant or PAPER_MODEL))]
    files = sorted({str(path) for settings in plans for path in starting_files(settings)})
    ending = f"On a machine without a network, set HF_HUB_OFFLINE=1, and HF_HOME to {HF_HOME} or a copy of it."
    text = "\n".join([*files, ending]) if files else f"The {named.preset} preset needs no download."
    emit(as_json, {"preset": named.preset, "files": files}, text)


def _archives(dataset: Dataset, folder: Path, only: list[str] | None, mirror: str | None, as_json: bool) -> None:
    from glve_cedt.infra.storage.downloads import BY_HAND, LICENCES, bytes_left, fetch, official_files

    files = official_files(dataset)
    names = [file.name for file in files]
    if unknown := set(only or ()) - set(names):
        raise InputError(f"{dataset} has no archive {min(unknown)}. Choose from {', '.join(names)}.")
    files = [file for file in files if not only or file.name in only]
    if mirror:
        if not mirror.startswith(("http://", "https://")):
            raise InputError(f"--mirror {mirror} is not a web address. Start it with https://.")
        files = [replace(file, url=f"{mirror.rstrip('/')}/{file.name}") for file in files]

    folder = folder.expanduser()
    needed = sum(bytes_left(file, folder) for file in files)
    lacking = [file for file in BY_HAND[dataset] if not (folder / file.name).exists()]
    by_hand = [f"These can't be fetched. Save them in {folder} from a browser:", *(f"  {file}" for file in lacking)]
    by_hand = by_hand if lacking else []
    typer.echo("\n".join([LICENCES[dataset], *by_hand, f"Fetching {needed / 1e9:.1f} GB into {folder}."]), err=True)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(folder).free
        if free < needed:
            raise GlveError(f"{folder} has only {free / 1e9:.1f} GB free. Make room, or fetch a part with --only.")
        paths = [fetch(file, folder) for file in files]
    except OSError as error:
        raise InputError(f"{folder} can't be written to: {error.strerror}. Choose another folder.") from error
    lines = [f"The archives in {folder} are complete and checked.", *by_hand, f"Next: glve ingest {dataset} {folder}"]
    document = {"dataset": dataset, "files": list(map(str, paths)), "by_hand": [file._asdict() for file in lacking]}
    emit(as_json, document, "\n".join(lines))
