"""From a request to settings, with every check that needs no server and reads no data."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from glve_cedt.components.data.data_source import table_or_kind
from glve_cedt.components.text.labeller.lexicon import load_lexicon
from glve_cedt.flows.runtime.naming import given_tags
from glve_cedt.flows.runtime.request import Request
from glve_cedt.flows.runtime.sources import PASS_STUDIES, Sources
from glve_cedt.infra.config.loading import load_settings, read_changes
from glve_cedt.infra.config.names import one_of
from glve_cedt.infra.config.presets import PAPER_MODEL, PAPER_VARIANTS, RELEASABLE
from glve_cedt.infra.config.settings import Settings
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.own_code import allow, is_own
from glve_cedt.infra.steps.runner import STEPS

TEAM_SERVERS = ("MLFLOW_TRACKING_URI", "PREFECT_API_URL")
MOST_HOURS = 1000
NOT_PRETRAINED = "There is no ChestX-ray14 (--chestxray14), so the extractor is not pretrained on chest X-rays."


def settings_of(request: Request) -> Settings:
    """No data file is looked for, since another machine may do the work."""
    settings = load_settings(request.preset, request.variant, request.seeds, request.config, request.overrides or ())
    allow(*settings.own_code)
    given_tags(request)  # refuses a bad name or tag before any work
    return settings


def plan_settings(request: Request) -> Settings:
    """A request without sources is for the demo data, and so for the `tiny` preset."""
    _check_exist(request.sources)
    fresh_steps(request.fresh)
    if request.hours is not None and not 0 < request.hours <= MOST_HOURS:
        raise InputError(f"--hours must be above 0 and at most {MOST_HOURS:,}, and is {request.hours:g}.")
    if not (request.sources or request.preset or "preset" in read_changes(request.config, request.overrides or ())):
        request = replace(request, preset="tiny")
    settings = settings_of(request)
    _check_files(settings)
    if settings.cluster.scheduler and not (settings.storage.uri and all(map(os.environ.get, TEAM_SERVERS))):
        raise InputError(
            "A scheduler's workers need servers in common with the flow. "
            f"Set storage.uri, and the variables {' and '.join(TEAM_SERVERS)}."
        )
    return settings


def plan_audit(request: Request) -> Settings:
    """No preset bears on a finished model, so none is chosen by the machine."""
    settings = plan_settings(replace(request, preset="cpu"))
    if settings.device != "auto":
        from glve_cedt.infra.devices import choose_device

        choose_device(settings.device)
    return settings


def plan_use(request: Request) -> Settings:
    """For the commands that use a model, and read no data set."""
    return settings_of(replace(request, preset="cpu"))


def plan_adaptation(request: Request) -> Settings:
    if not request.sources.each():
        raise InputError("There are no studies to adapt to. Pass --studies TABLE or --data KIND=SRC.")
    settings = plan_audit(request)
    if request.promote:
        settings.gate.require_reason()
    return settings


def plan_training(request: Request) -> Settings:
    settings = plan_settings(request)
    if request.sources and not request.sources.may_have_reports and not settings.findings.enabled:
        raise InputError(f"{settings.variant} has no reader, so it can't learn from labels alone. {PASS_STUDIES}.")
    settings = for_sources(request, settings)
    from glve_cedt.flows.runtime.resources import check_machine  # last, since it imports PyTorch

    check_machine(settings)
    return settings


def for_sources(request: Request, settings: Settings) -> Settings:
    """Without ChestX-ray14 there is no pretraining, which is an error only if the user asked for it."""
    if request.promote:
        check_releasable(settings)
    sources = request.sources
    if sources.has_chestxray14 or not (sources.may_have_reports and settings.extractor.pretrained):
        return settings
    changes = read_changes(request.config, request.overrides or ())
    names_a_paper_variant = (request.variant or "variant" in changes) and settings.variant in PAPER_VARIANTS
    if "extractor.pretrained" in changes or names_a_paper_variant:
        raise InputError(
            f"With these settings, the variant {settings.variant} is pretrained on ChestX-ray14. "
            "Pass --chestxray14 SRC, or train without it: --set extractor.pretrained=false."
        )
    return settings.model_copy(update={"extractor": settings.extractor.model_copy(update={"pretrained": False})})


def plan_reproduction(request: Request, variants: Sequence[str] | str | None) -> dict[str, Settings]:
    """Each variant's settings, in the paper's order."""
    typed = ",".join([variants] if isinstance(variants, str) else variants or ()).replace(",", " ").split()
    wanted = {one_of(name, PAPER_VARIANTS, "variant") for name in typed} or set(PAPER_VARIANTS)
    if clash := set(read_changes(request.config, request.overrides or ())) & set(PAPER_VARIANTS[PAPER_MODEL]):
        raise InputError(f"The variants differ in {min(clash)}, so it can't be set for all of them. Leave it out.")
    pretrained = [name for name in PAPER_VARIANTS if name in wanted and PAPER_VARIANTS[name]["extractor.pretrained"]]
    if pretrained and request.sources and not request.sources.has_chestxray14:
        raise InputError(
            f"These variants are pretrained on ChestX-ray14: {', '.join(pretrained)}. "
            "Pass --chestxray14 SRC, or name others with --variant."
        )
    preset = plan_training(replace(request, variant=min(wanted))).preset  # one for all the variants
    request = replace(request, preset=preset)
    return {name: settings_of(replace(request, variant=name)) for name in PAPER_VARIANTS if name in wanted}


def fresh_steps(names: Sequence[str] | None) -> list[str]:
    return [one_of(name, STEPS, "step") for typed in names or () for name in typed.split(",")]


def check_releasable(settings: Settings) -> None:
    if settings.variant not in RELEASABLE:
        only = " and ".join(RELEASABLE)
        raise InputError(f"The variant {settings.variant} is an ablation. Only {only} can be promoted.")
    settings.gate.require_reason()


def _check_exist(sources: Sources) -> None:
    sources.each()  # refuses options that fit no source
    if missing := sources.missing():
        raise InputError(f"{missing[0]} doesn't exist. Check the path.")


def _check_files(settings: Settings) -> None:
    """Check the files that the settings name, some of which are first opened after hours of training."""
    if settings.gate.studies:
        _check_exist(Sources(studies=table_or_kind(settings.gate.studies).address))
    if settings.text.labeller == "chexbert" and not Path(settings.evaluate.chexbert or "").expanduser().is_file():
        raise InputError("text.labeller=chexbert needs CheXbert's weights. Pass --set evaluate.chexbert=chexbert.pth.")
    if "chexbert" in (*settings.evaluate.metrics, settings.text.labeller):
        from glve_cedt.components.evaluation.metrics.chexbert_labeller import labeller
        from glve_cedt.components.evaluation.reports.scorer import check_choices

        check_choices(settings.evaluate.protocol, settings.evaluate.metrics, settings.evaluate.chexbert)
        labeller(settings.evaluate.chexbert or "")
    if own_metrics := list(filter(is_own, settings.evaluate.metrics)):
        from glve_cedt.components.evaluation.metrics.own import try_own_metrics

        try_own_metrics(own_metrics)
    if is_own(settings.extractor.crop):
        from glve_cedt.components.reader.ensemble import check_crop_rule

        check_crop_rule(settings.extractor.crop)
    if settings.validation.expectations:
        from glve_cedt.components.data.expectations import read_expectations

        read_expectations(Path(settings.validation.expectations).expanduser())
    if settings.evaluate.lexicon:
        load_lexicon(Path(settings.evaluate.lexicon))
    if settings.extractor.weights not in ("imagenet", "random") and not Path(settings.extractor.weights).is_file():
        raise InputError(f"extractor.weights is {settings.extractor.weights}: not a file, `imagenet` or `random`.")
