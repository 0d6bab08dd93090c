"""What a user asks of a flow. Users give it as flat options or parameters, and the code passes it on as one value."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from functools import wraps
from inspect import Parameter
from typing import Any, TypeVar

from glve_cedt.components.data.data_source import KINDS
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
    hours: float | None = None
    name: str | None = None
    tags: list[str] | None = None
    deployed_overrides: list[str] | None = None  # Prefect replaces a parameter whole, so a deployment's are kept apart

    def with_deployed_overrides(self) -> "Request":
        """A run's own settings file and overrides add to its deployment's, and win over them."""
        if not self.deployed_overrides:
            return self
        from glve_cedt.infra.config.loading import as_overrides, read_changes  # pydantic is slow to import

        changes = read_changes(None, self.deployed_overrides) | read_changes(self.config, self.overrides or ())
        return replace(self, config=None, overrides=as_overrides(changes), deployed_overrides=None)

    def arguments_for(self, function: Callable[..., Any]) -> dict[str, Any]:
        """The values of those flat parameters that `function` has."""
        values = asdict(self.sources) | asdict(self)
        return {name: values[name] for name in inspect.signature(function).parameters if name in FIELDS}


SOURCES = tuple(source.name for source in fields(Sources))
FIELDS = {flat.name: flat for flat in (*fields(Sources), *fields(Request)) if flat.name != "sources"}


A_MODEL = "An alias, a version, or an exported folder."
DESCRIPTIONS = {
    "iu_xray": "IU X-ray: a folder, an archive, or an s3:// URI of either.",
    "chestxray14": "ChestX-ray14, for pretraining and the reader.",
    "studies": "A table of your own studies.",
    "split": "A file with the studies' split, such as R2Gen's annotation.json.",
    "chestxray14_split": "`official` takes NIH's lists, and not the 7:1:2 patient split.",
    "data": f"Data sets, each as KIND=SRC. The kinds are {', '.join(KINDS)}.",
    "columns": "Headers of your own table, each as NAME=HEADER, such as patient=MRN.",
    "reports": "The reports, where they lie apart from the images: those of mimic-cxr, or a table for DICOM studies.",
    "numbering": "Names for sources' patient ids, each as NAME or NAME=SRC, so that they match no other source's.",
    "preset": "The size: tiny, cpu or paper. Default: paper with CUDA, else cpu.",
    "variant": "guided (the default), glve-cedt, r2gen, glve, glve-unpretrained, cedt, gove or love.",
    "seeds": "A model is trained for each seed, as in 0,1,2.",
    "config": "A file of settings, in YAML.",
    "overrides": "Changes to the settings, each as KEY=VALUE.",
    "fresh": "Steps to run again, such as pretrain, finetune, calibrate, train, generate or score.",
    "promote": "Put the new model through the gate.",
    "hours": "Scale the amount of training, so that the run takes about this long here.",
    "name": "The run's name in MLflow and Prefect, by which `glve compare` finds it.",
    "tags": "Tags for the run in MLflow, each as KEY=VALUE.",
    "deployed_overrides": "The deployment's own settings. `config` and `overrides` are applied on top of them.",
}
MONITOR = {
    "reports": "A table of signed reports or labels, by accession number or id.",
    "by": "The groups of the signed studies: month, year, station, sex, age or projection. Default: month,station.",
    "reset_baseline": "Make the newest studies the baseline.",
}
VARIANTS = "The paper's variants to train. Default: all seven."
SWEEP = {
    "tries": "Settings to try, each as KEY=A,B,C or as a range KEY=LOW:HIGH.",
    "trials": "How many trials to sample. Default: the whole grid, or 12 with a range.",
    "metric": "What ranks the trials, such as mean_auroc, clinical_micro_f1 or bleu_4. Default: by the settings.",
}


def takes_request(
    *names: str, annotations: Mapping[str, Any] | None = None
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Show Prefect or Typer the named fields, by default all, in the place of a function's parameter `request`.

    Both build their interface from a signature, and neither flattens a dataclass. `annotations` replace the fields'
    types, for Typer's help texts. The fields, and the parameters after them, can be given only by name.
    """
    shown_fields = [name for name in names or FIELDS if name != "deployed_overrides"]
    if "overrides" in shown_fields and not annotations:
        shown_fields.append("deployed_overrides")
    flat = [
        Parameter(
            name,
            Parameter.KEYWORD_ONLY,
            default=FIELDS[name].default,
            annotation=annotations[name] if annotations else FIELDS[name].type,
        )
        for name in shown_fields
    ]

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        original = inspect.signature(function)
        parameters = list(original.parameters.values())
        at = list(original.parameters).index("request")
        later = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in parameters[at + 1 :]]
        shown = [*parameters[:at], *flat, *later]
        signature = original.replace(parameters=shown)

        @wraps(function)
        def gathering(*arguments: Any, **named: Any) -> Result:
            given = signature.bind(*arguments, **named).arguments
            sources = Sources(**{name: given.pop(name) for name in SOURCES if name in given})
            request = Request(sources, **{name: given.pop(name) for name in FIELDS if name in given})
            return function(**given, request=request.with_deployed_overrides())

        gathering.__signature__ = signature  # type: ignore[attr-defined]
        gathering.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
        return gathering

    return decorate
