"""Options that several commands share."""

from typing import Annotated

from typer import Option

IuXray = Annotated[str | None, Option(metavar="SRC", help="IU X-ray: a folder, an archive, or an s3:// URI of either.")]
Chestxray14 = Annotated[
    str | None, Option("--chestxray14", metavar="SRC", help="ChestX-ray14, for pretraining and fine-tuning.")
]
Studies = Annotated[str | None, Option(metavar="TABLE", help="Your own studies, in place of --iu-xray.")]
Split = Annotated[str | None, Option(metavar="FILE", help="The studies' split, such as R2Gen's annotation.json.")]
Chestxray14Split = Annotated[
    str | None, Option("--chestxray14-split", metavar="official", help="Use NIH's lists, not the 7:1:2 patient split.")
]
Preset = Annotated[str | None, Option(metavar="tiny|cpu|paper", help="The size. Default: paper with CUDA, else cpu.")]
Variant = Annotated[
    str | None,
    Option(metavar="NAME", help="guided (the default), glve-cedt, r2gen, glve, glve-unpretrained, cedt, gove or love."),
]
Seeds = Annotated[str | None, Option(metavar="0,1,2", help="A model is trained for each seed.")]
Config = Annotated[str | None, Option(metavar="FILE", help="Settings, in YAML.")]
Overrides = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated.")]
Fresh = Annotated[
    list[str] | None,
    Option(metavar="STEP", help="Run a finished step again: pretrain, finetune, train, generate or score."),
]
ModelRef = Annotated[str, Option("--model", metavar="REF", help="An alias, a version, or an exported folder.")]
Promote = Annotated[bool, Option("--promote", help="Put the best seed through the gate.")]
