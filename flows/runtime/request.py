"""What a user asks of a flow. Users give it as flat options or parameters, and the code passes it on as one value."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from functools import wraps
from typing import Any, TypeVar

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.addresses import absolute, is_missing

Result = TypeVar("Result")


@dataclass(frozen=True)
class Sources:
    iu_xray: str | None = None
    chestxray14: str | None = None
    studies: str | None = None
    split: str | None = None
    chestxray14_split: str | None = None

    def __post_init__(self) -> None:
        if self.iu_xray and self.studies:
            raise InputError("Both --iu-xray and --studies were given. A model is trained on one of them.")

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def __str__(self) -> str:
        return ", ".join(f"{name} = {source}" for name, source in vars(self).items() if source)

    @property
    def has_reports(self) -> bool:
        return bool(self.iu_xray or self.studies)

    @property
    def reports(self) -> tuple[str, str]:
        """The data set that has the reports, and its source."""
        if not (source := self.iu_xray or self.studies):
            raise InputError("There are no studies to work on. Pass --iu-xray SRC or --studies TABLE.")
        return "iu-xray" if self.iu_xray else "studies", source

    def missing(self) -> list[str]:
        """The paths that this machine doesn't have."""
        return list(filter(is_missing, filter(None, (self.iu_xray, self.chestxray14, self.studies, self.split))))

    def absolute(self) -> "Sources":
        """With absolute paths, for a process that starts in another folder."""
        return replace(self, **{name: absolute(source) for name, source in vars(self).items() if source})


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
        for name in names or FIELDS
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
