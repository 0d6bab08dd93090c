"""`glve download`."""

import shutil
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from glve_cedt.flows.cli.options import JsonOption, emit, takes_request
from glve_cedt.flows.runtime.request import Request
from glve_cedt.infra.errors import GlveError, InputError

app = typer.Typer()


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
    from glve_cedt.flows.tasks.warm_start import starting_files
    from glve_cedt.infra.config.presets import PAPER_MODEL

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
