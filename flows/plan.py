"""What a flow is asked to do, checked before any server starts or any file is read."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from glve_cedt.infra.config.loading import load_settings, one_of, read_changes
from glve_cedt.infra.config.presets import PAPER_MODEL, PAPER_VARIANTS, RELEASABLE
from glve_cedt.infra.config.settings import Settings
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.steps.runner import STEPS
from glve_cedt.infra.storage.s3 import is_s3

TEAM_SERVERS = ("MLFLOW_TRACKING_URI", "PREFECT_API_URL")

Seeds = list[int] | int | str | None  # [0, 1], 0 or "0,1": whatever Prefect makes of `-p seeds=...`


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

    def missing(self) -> list[str]:
        """The paths that this machine doesn't have."""
        named = filter(None, (self.iu_xray, self.chestxray14, self.studies, self.split))
        return [source for source in named if not is_s3(source) and not Path(source).expanduser().exists()]

    def check(self) -> None:
        if missing := self.missing():
            raise InputError(f"{missing[0]} doesn't exist. Check the path.")

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def __str__(self) -> str:
        return ", ".join(f"{name} = {source}" for name, source in vars(self).items() if source)

    @property
    def reports(self) -> tuple[str, str]:
        """The data set that has the reports, and its source."""
        if not (source := self.iu_xray or self.studies):
            raise InputError("There are no studies to work on. Pass --iu-xray SRC or --studies TABLE.")
        return "iu-xray" if self.iu_xray else "studies", source

    def absolute(self) -> "Sources":
        """As another process, in another folder, has to name them."""
        return replace(self, **{name: absolute(source) for name, source in vars(self).items() if source})


def absolute(source: str) -> str:
    path = Path(source).expanduser()
    return str(path.absolute()) if not is_s3(source) and path.exists() else source


def plan_settings(
    sources: Sources,
    preset: str | None,
    variant: str | None,
    seeds: Seeds,
    config: str | None,
    overrides: Sequence[str] | None,
) -> Settings:
    """No sources mean the demo's, at its size."""
    sources.check()
    if not sources and not preset and "preset" not in read_changes(config, overrides or ()):
        preset = "tiny"
    settings = load_settings(preset, variant, seeds, config, overrides or ())
    _check_files(settings)
    if settings.cluster.scheduler and not (settings.storage.uri and all(map(os.environ.get, TEAM_SERVERS))):
        raise InputError(
            "A scheduler's workers need servers in common with the flow. "
            f"Set storage.uri, and the variables {' and '.join(TEAM_SERVERS)}."
        )
    return settings


def plan_training(
    sources: Sources,
    preset: str | None,
    variant: str | None,
    seeds: Seeds,
    config: str | None,
    overrides: Sequence[str] | None,
) -> Settings:
    """The settings, once the sources are known to hold all that they need."""
    settings = plan_settings(sources, preset, variant, seeds, config, overrides)
    if sources and sources.reports and settings.extractor.pretrained and not sources.chestxray14:
        raise needs_chestxray14(settings)
    return settings


def needs_chestxray14(settings: Settings) -> InputError:
    return InputError(
        f"The variant {settings.variant} is pretrained on ChestX-ray14. Pass --chestxray14 SRC, "
        "or train without it: --variant glve-unpretrained."
    )


def _check_files(settings: Settings) -> None:
    """Hours of training must not end in a mistyped name."""
    from glve_cedt.components.text.labeller.lexicon import load_lexicon

    Sources(studies=settings.gate.studies).check()
    if settings.evaluate.lexicon:
        load_lexicon(Path(settings.evaluate.lexicon))
    if settings.extractor.weights not in ("imagenet", "random") and not Path(settings.extractor.weights).is_file():
        raise InputError(f"extractor.weights is {settings.extractor.weights}: not a file, `imagenet` or `random`.")


def fresh_steps(names: Sequence[str] | None) -> list[str]:
    return [one_of(name, STEPS, "step") for typed in names or () for name in typed.split(",")]


def check_releasable(settings: Settings) -> None:
    if settings.variant not in RELEASABLE:
        only = " and ".join(RELEASABLE)
        raise InputError(f"The variant {settings.variant} is an ablation. Only {only} can be promoted.")


def plan_reproduction(
    sources: Sources, preset: str | None, seeds: Seeds, config: str | None, overrides: Sequence[str] | None
) -> dict[str, Settings]:
    """Each variant's settings."""
    if clash := set(read_changes(config, overrides or ())) & set(PAPER_VARIANTS[PAPER_MODEL]):
        raise InputError(f"The variants differ in {min(clash)}, so it can't be set for all of them. Leave it out.")
    if sources and not sources.chestxray14:
        raise InputError("Four of the paper's variants are pretrained on ChestX-ray14. Pass --chestxray14 SRC.")
    preset = plan_training(sources, preset, PAPER_MODEL, seeds, config, overrides).preset
    return {variant: load_settings(preset, variant, seeds, config, overrides or ()) for variant in PAPER_VARIANTS}
