"""`glve download`."""

import shutil
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from glve_cedt.flows.cli.options import JsonOption, emit
from glve_cedt.infra.errors import GlveError, InputError

app = typer.Typer()


class Dataset(StrEnum):
    IU_XRAY = "iu-xray"
    CHESTXRAY14 = "chestxray14"


@app.command()
def download(
    dataset: Dataset,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the archives go.")],
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Fetch just this archive, such as images_001.tar.gz.")
    ] = None,
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="Fetch URL/NAME in place of the official addresses.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Fetch a data set's official archives. Run it again to resume."""
    from glve_cedt.infra.storage.downloads import LICENCES, NOT_INCLUDED, bytes_left, fetch, official_files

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
    typer.echo(f"{LICENCES[dataset]}\n{NOT_INCLUDED[dataset]}\nFetching {needed / 1e9:.1f} GB into {folder}.", err=True)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(folder).free
        if free < needed:
            raise GlveError(f"{folder} has only {free / 1e9:.1f} GB free. Make room, or fetch a part with --only.")
        paths = [fetch(file, folder) for file in files]
    except OSError as error:
        raise InputError(f"{folder} can't be written to: {error.strerror}. Choose another folder.") from error
    text = f"The archives in {folder} are complete and checked. Next: glve ingest {dataset} {folder}"
    emit(as_json, {"dataset": dataset, "files": [str(path) for path in paths]}, text)
