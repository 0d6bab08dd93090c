"""What several commands share: their options, and how they print a result. Progress and logs go to stderr."""

import json
from functools import partial
from typing import Annotated, Any

from typer import Option, echo

from glve_cedt.components.data.data_source import KINDS
from glve_cedt.flows.runtime import request
from glve_cedt.infra.storage.files import printable

ModelRef = Annotated[str, Option("--model", metavar="REF", help="An alias, a version, or an exported folder.")]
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


def _text(metavar: str, help: str) -> object:
    return Annotated[str | None, Option(metavar=metavar, help=help)]


def _repeatable(metavar: str, help: str, *flags: str) -> object:
    return Annotated[list[str] | None, Option(*flags, metavar=metavar, help=help)]


REQUEST_OPTIONS = {
    "iu_xray": _text("SRC", "IU X-ray: a folder, an archive, or an s3:// URI of either."),
    "chestxray14": _text("SRC", "ChestX-ray14, for pretraining and the reader."),
    "studies": _text("TABLE", "Your own studies. Short for --data studies=TABLE."),
    "split": _text("FILE", "The studies' split, such as R2Gen's annotation.json."),
    "chestxray14_split": _text("official", "Use NIH's lists, not the 7:1:2 patient split."),
    "data": _repeatable("KIND=SRC", f"A data set: {', '.join(KINDS)}. May be repeated."),
    "columns": _repeatable(
        "NAME=HEADER", "A header of your own table, as in patient=MRN. May be repeated.", "--column"
    ),
    "reports": _text("PATH", "The reports of mimic-cxr, or their table for dicom, if they lie apart from the images."),
    "numbering": _repeatable(
        "NAME[=SRC]", "Names a source's patient ids, so that they don't match your other sources'."
    ),
    "preset": _text("tiny|cpu|paper", "The size. Default: paper with CUDA, else cpu."),
    "variant": _text("NAME", "guided (the default), glve-cedt, r2gen, glve, glve-unpretrained, cedt, gove or love."),
    "seeds": _text("0,1,2", "A model is trained for each seed."),
    "config": _text("FILE", "Settings, in YAML."),
    "overrides": _repeatable("KEY=VALUE", "Change a setting. May be repeated.", "--set"),
    "fresh": _repeatable(
        "STEP", "Run again: label, pretrain, finetune, calibrate, read, train, assemble, generate or score."
    ),
    "promote": Annotated[bool, Option("--promote", help="Put the candidate through the gate.")],
}

takes_request = partial(request.takes_request, annotations=REQUEST_OPTIONS)


def emit(as_json: bool, document: Any, text: str) -> None:
    echo(json.dumps(document, indent=2, allow_nan=False) if as_json else printable(text))
