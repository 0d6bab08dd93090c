"""What commands share: their options, their Prefect server, and how they print a result. Logs go to stderr."""

import inspect
import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from inspect import Parameter
from typing import Annotated, Any, TypeVar

from typer import Option, echo

from glve_cedt.flows.runtime.request import A_MODEL, DESCRIPTIONS, FIELDS, Request
from glve_cedt.infra.storage.files import printable

Result = TypeVar("Result")

ModelRef = Annotated[str, Option("--model", metavar="REF", help=A_MODEL)]
Chexbert = Annotated[str | None, Option(metavar="FILE", help="CheXbert's checkpoint, for the metric chexbert.")]
Style = Annotated[
    str | None,
    Option(metavar="grounded|conventional", help="Default: grounded, where the model has a calibrated reader."),
]
Device = Annotated[str, Option(metavar="auto|cpu|mps|cuda|cuda:N", help="auto takes a GPU if there is one.")]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON document and nothing else.")]
InputCheck = Annotated[bool, Option(help="Refuse an image that is no chest X-ray.")]


def port_option(usual: int) -> Any:
    return Option(metavar="N", min=0, max=65535, help=f"On 127.0.0.1. Default: {usual}, if it is free. 0 takes any.")


def _text(name: str, metavar: str) -> object:
    return Annotated[str | None, Option(metavar=metavar, help=DESCRIPTIONS[name])]


def _repeatable(name: str, metavar: str, *flags: str) -> object:
    return Annotated[list[str] | None, Option(*flags, metavar=metavar, help=f"{DESCRIPTIONS[name]} May be repeated.")]


_METAVARS = {
    "iu_xray": "SRC",
    "chestxray14": "SRC",
    "studies": "TABLE",
    "split": "FILE",
    "chestxray14_split": "official",
    "reports": "PATH",
    "preset": "tiny|cpu|paper",
    "variant": "NAME",
    "seeds": "0,1,2",
    "config": "FILE",
    "name": "NAME",
}
REQUEST_OPTIONS = {
    **{name: _text(name, metavar) for name, metavar in _METAVARS.items()},
    "data": _repeatable("data", "KIND=SRC"),
    "columns": _repeatable("columns", "NAME=HEADER", "--column"),
    "numbering": _repeatable("numbering", "NAME[=SRC]"),
    "overrides": _repeatable("overrides", "KEY=VALUE", "--set"),
    "tags": _repeatable("tags", "KEY=VALUE", "--tag"),
    "fresh": _repeatable("fresh", "STEP"),
    "hours": Annotated[float | None, Option(metavar="H", help=DESCRIPTIONS["hours"])],
    "promote": Annotated[bool, Option("--promote", help=DESCRIPTIONS["promote"])],
}


def prefect_for(flow: str) -> AbstractContextManager[None]:
    """A server for a flow that reads data sets. Plan the request first, so that bad input is refused without one."""
    from glve_cedt.flows.runtime.in_process import prefect_running

    return prefect_running(f"glve_cedt.flows.{flow}", "glve_cedt.components.data.validation", "mlflow")


def emit(as_json: bool, document: Any, text: str) -> None:
    echo(json.dumps(document, indent=2, allow_nan=False) if as_json else printable(text))


def takes_request(*names: str) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Show Typer the named fields, by default all of REQUEST_OPTIONS, in the place of the parameter `request`.

    It builds a command from a signature, and doesn't flatten a dataclass.
    """
    flat = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=FIELDS[name].default, annotation=REQUEST_OPTIONS[name])
        for name in names or FIELDS
        if name in REQUEST_OPTIONS
    ]

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        own = inspect.signature(function).parameters
        shown: list[Parameter] = []
        for name, parameter in own.items():
            shown += flat if name == "request" else [parameter.replace(kind=Parameter.KEYWORD_ONLY)]

        @wraps(function)
        def gathering(**given: Any) -> Result:
            request = Request.of({parameter.name: given.pop(parameter.name) for parameter in flat})
            return function(**given, request=request)

        gathering.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
        gathering.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
        return gathering

    return decorate
