"""What commands print. Results go to stdout; progress and logs go to stderr."""

import json
from typing import Annotated, Any

import typer

from glve_cedt.infra.storage.files import printable

JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]


def emit(as_json: bool, document: Any, text: str) -> None:
    typer.echo(json.dumps(document, indent=2, allow_nan=False) if as_json else printable(text))
