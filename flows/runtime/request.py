"""What a user asks of a flow. Users give it as flat options or parameters, and the code passes it on as one value."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields
from functools import wraps
from typing import Any, TypeVar

from glve_cedt.flows.runtime.sources import Sources

Result = TypeVar("Result")


@dataclass(frozen=True)
class Request:
    sources: Sources = field(default_factory=Sources)
    preset: str | None = None
    variant: str | None = None
    seeds: list[int] | int | str | None = None  # Prefect turns `-p seeds=...` into [0, 1], 0 or "0,1"
    config: str | None = None
    overrides: list[str] | None = None
    fresh: list[str] | None = None
    promote: bool = False

    def arguments_for(self, function: Callable[..., Any]) -> dict[str, Any]:
        """The values of those flat parameters that `function` has."""
        values = asdict(self.sources) | asdict(self)
        return {name: values[name] for name in inspect.signature(function).parameters if name in FIELDS}


SOURCES = tuple(one.name for one in fields(Sources))
LISTED_LAST = ("data", "columns", "reports")  # released programs pass the other parameters by position
FIELDS = {one.name: one for one in (*fields(Sources), *fields(Request)) if one.name != "sources"}


def takes_request(
    *names: str, annotations: Mapping[str, Any] | None = None
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Show Prefect or Typer the named fields, by default all, in the place of a function's parameter `request`.

    Both build their interface from a signature, and neither flattens a dataclass. `annotations` replace the fields'
    types, for Typer's help texts.
    """
    flat = [
        inspect.Parameter(
            name,
            inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=FIELDS[name].default,
            annotation=annotations[name] if annotations else FIELDS[name].type,
        )
        for name in sorted(names or FIELDS, key=LISTED_LAST.__contains__)
    ]

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        own = inspect.signature(function)
        shown = [one for kept in own.parameters.values() for one in (flat if kept.name == "request" else [kept])]
        signature = own.replace(parameters=shown)

        @wraps(function)
        def gathering(*arguments: Any, **named: Any) -> Result:
            given = signature.bind(*arguments, **named).arguments
            sources = Sources(**{name: given.pop(name) for name in SOURCES if name in given})
            request = Request(sources, **{name: given.pop(name) for name in FIELDS if name in given})
            return function(**given, request=request)

        gathering.__signature__ = signature  # type: ignore[attr-defined]
        gathering.__annotations__ = {one.name: one.annotation for one in shown}
        return gathering

    return decorate
