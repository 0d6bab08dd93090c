"""From a request to settings, with every check that needs no server and reads no data."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from glve_cedt.components.data.data_source import table_or_kind
from glve_cedt.components.release.lineage import is_incidental
from glve_cedt.components.text.labeller.lexicon import load_lexicon
from glve_cedt.flows.runtime.request import PASS_STUDIES, Request, Sources, listed
from glve_cedt.infra.errors import GlveError, InputError, one_of
from glve_cedt.infra.mlflow.registry import ALIASES
from glve_cedt.infra.mlflow.tracking import MAX_NAME, NAMED, RUN_NAME, WRITTEN
from glve_cedt.infra.own_code import allow, is_own
from glve_cedt.infra.settings import PAPER_MODEL, PAPER_VARIANTS, RELEASABLE, Settings
from glve_cedt.infra.settings_loading import as_overrides, flatten, load_settings
from glve_cedt.infra.steps.runner import STEPS
from glve_cedt.infra.storage.files import digest

if TYPE_CHECKING:
    from glve_cedt.components.sweep import Try

KEY = re.compile(r"\w([\w .-]{0,200}\w)?", re.ASCII)
MAX_VALUE = 1000
OUR_TAGS = re.compile(
    rf"identity|flow|inputs|data|code|device|gate|verdict|page|manifest|label_manifests|model_version|best_seed|{NAMED}"
    rf"|prefect_flow_run|{WRITTEN}|(mlflow\.|fingerprint_|validation_).*|.*_(predictions|reports)"
)
TEAM_SERVERS = ("MLFLOW_TRACKING_URI", "PREFECT_API_URL")
MOST_HOURS = 1000
NOT_PRETRAINED = "There is no ChestX-ray14 (--chestxray14), so the extractor is not pretrained on chest X-rays."
OF_THE_DATA = ("text.section", "text.labeller", "gate.reserve", "device")  # all trials must have the same studies
NO_TEST = "evaluate.test=false"


def given_tags(request: Request) -> dict[str, str]:
    """With the name among them, if there is one."""
    tags = {}
    for tag in request.tags or ():
        key, equals, value = map(str.strip, tag.partition("="))
        if not (equals and KEY.fullmatch(key) and len(value) <= MAX_VALUE):
            raise InputError(
                f"--tag {tag[:100]}: write it as KEY=VALUE, with a key of letters, digits, _, - and ., "
                f"and a value of at most {MAX_VALUE:,} characters."
            )
        if OUR_TAGS.fullmatch(key):
            raise InputError(f"--tag {key}: glve-cedt sets that tag itself. Choose another key.")
        tags[key] = value
    if name := (request.name or "").strip():
        if len(name) > MAX_NAME or "," in name or name.isdecimal() or name.lower() in ALIASES:
            raise InputError(
                f"--name takes at most {MAX_NAME} characters and no comma. A number or an alias would hide a version."
            )
        tags |= {RUN_NAME: name, NAMED: digest(name)}
    return tags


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
    if not (request.sources or request.preset or "preset" in request.changes()):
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
    check_machine(settings)  # last, since it imports PyTorch
    return settings


def for_sources(request: Request, settings: Settings) -> Settings:
    """Without ChestX-ray14 there is no pretraining, which is an error only if the user asked for it."""
    if request.promote:
        check_releasable(settings)
    sources = request.sources
    if sources.has_chestxray14 or not (sources.may_have_reports and settings.extractor.pretrained):
        return settings
    changes = request.changes()
    names_a_paper_variant = (request.variant or "variant" in changes) and settings.variant in PAPER_VARIANTS
    if "extractor.pretrained" in changes or names_a_paper_variant:
        raise InputError(
            f"With these settings, the variant {settings.variant} is pretrained on ChestX-ray14. "
            "Pass --chestxray14 SRC, or train without it: --set extractor.pretrained=false."
        )
    return settings.model_copy(update={"extractor": settings.extractor.model_copy(update={"pretrained": False})})


def plan_reproduction(request: Request, variants: Sequence[str] | str | None) -> dict[str, Settings]:
    """Each variant's settings, in the paper's order."""
    typed = " ".join(listed(variants)).split()
    wanted = {one_of(name, PAPER_VARIANTS, "variant") for name in typed} or set(PAPER_VARIANTS)
    if clash := set(request.changes()) & set(PAPER_VARIANTS[PAPER_MODEL]):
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


def check_machine(settings: Settings) -> None:
    """Refuse a device, workers or a scheduler that training would otherwise miss only after hours."""
    import torch

    from glve_cedt.infra.devices import check_device_count, training_device

    device = training_device(settings.device)
    workers, each = settings.cluster.workers, settings.train.devices
    if settings.cluster.scheduler:
        _check_scheduler(settings.cluster.scheduler)
        return
    check_device_count(settings.device, each)
    if device.type != "cuda" or workers in (1, "auto"):
        return
    if device.index is not None:
        raise InputError(
            f"cluster.workers={workers} can't go with device={device}. Choose GPUs with CUDA_VISIBLE_DEVICES."
        )
    if int(workers) * each > torch.cuda.device_count():
        raise InputError(
            f"cluster.workers={workers} needs {int(workers) * each} GPUs, and this machine has "
            f"{torch.cuda.device_count()}. Leave cluster.workers out, and it suits the machine."
        )


def _check_scheduler(address: str) -> None:
    from distributed import Client

    try:
        Client(address, set_as_default=False).close()
    except OSError as error:
        raise GlveError(f"The Dask scheduler at {address} doesn't answer. Check cluster.scheduler.") from error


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
        from glve_cedt.components.evaluation.chexbert import labeller
        from glve_cedt.components.evaluation.scorer import check_choices

        check_choices(settings.evaluate.protocol, settings.evaluate.metrics, settings.evaluate.chexbert)
        labeller(settings.evaluate.chexbert or "")
    if own_metrics := list(filter(is_own, settings.evaluate.metrics)):
        from glve_cedt.components.evaluation.scorer import try_own_metrics

        try_own_metrics(own_metrics)
    if is_own(settings.extractor.crop):
        from glve_cedt.components.reader.ensemble import check_crop_rule

        check_crop_rule(settings.extractor.crop)
    if settings.validation.expectations:
        from glve_cedt.components.data.validation import read_expectations

        read_expectations(Path(settings.validation.expectations).expanduser())
    if settings.evaluate.lexicon:
        load_lexicon(Path(settings.evaluate.lexicon))
    if settings.extractor.weights not in ("imagenet", "random") and not Path(settings.extractor.weights).is_file():
        raise InputError(f"extractor.weights is {settings.extractor.weights}: not a file, `imagenet` or `random`.")


@dataclass(frozen=True)
class SweepPlan:
    request: Request
    base: Settings
    tries: list["Try"]
    count: int
    metric: str

    @classmethod
    def of(
        cls, request: Request, texts: Sequence[str] | str | None, trials: int | None, metric: str | None
    ) -> "SweepPlan":
        from glve_cedt.components.sweep import METRICS, parse_tries, trial_count  # the scorers are slow to import

        tries = parse_tries([texts] if isinstance(texts, str) else texts or ())
        if fixed := [tried.key for tried in tries if is_incidental(tried.key) or tried.key in OF_THE_DATA]:
            raise InputError(
                f"--try {fixed[0]}: it is the same for all trials, so that they compare. Give it with --set."
            )
        count = trial_count(tries, trials)
        base = plan_training(request.overriding(NO_TEST))
        metric = one_of(metric, METRICS, "metric") if metric else _default_metric(tries, request, base)
        plan = cls(replace(request, preset=base.preset), base, tries, count, metric)
        for tried in tries:
            for value in tried.values:
                plan._check_value(tried.key, value)
        return plan

    def settings(self, trial: Mapping[str, str]) -> Settings:
        request = self._request(trial).overriding(NO_TEST)
        return for_sources(request, plan_settings(request))

    def is_valid(self, trial: Mapping[str, str]) -> bool:
        try:
            self.settings(trial)
        except InputError:
            return False
        return True

    def typed(self, trial: Mapping[str, str]) -> dict[str, Any]:
        """The trial's values in their settings' types, or as they were typed if they don't go together."""
        try:
            values = flatten(self.settings(trial).model_dump())
        except InputError:
            return dict(trial)
        return {key: values[key] for key in trial}

    def config(self, trial: Mapping[str, str]) -> str:
        """A settings file with the trial's values and the sweep's other settings."""
        request, settings = self._request(trial), self.settings(trial)
        values = flatten(settings.model_dump(mode="json"))
        changed = [key for key in request.changes() if key != "evaluate.test"]
        keys = ["preset", *(["variant"] if request.variant else []), "seeds", *changed]
        return yaml.safe_dump({key: values[key] for key in keys}, sort_keys=False, default_flow_style=False)

    def _request(self, trial: Mapping[str, str]) -> Request:
        request = self.request.overriding(*as_overrides(trial))
        return replace(
            request, preset=trial.get("preset", request.preset), variant=trial.get("variant", request.variant)
        )

    def _check_value(self, key: str, value: str) -> None:
        """A value is refused only if it fails both alone and beside each other setting's first and last values."""
        errors = []
        for others in ({}, *({tried.key: tried.values[end] for tried in self.tries} for end in (0, -1))):
            try:
                self.settings(others | {key: value})
            except InputError as error:
                errors.append(error)
            else:
                return
        raise errors[0]


def _default_metric(tries: Sequence["Try"], request: Request, base: Settings) -> str:
    sections = {tried.key.partition(".")[0] for tried in tries}
    of_the_reader = {"reader", "finetune", *(("extractor", "pretrain") if base.findings.enabled else ())}
    if sections <= of_the_reader or (
        request.sources and not request.sources.may_have_reports and "findings" not in sections
    ):
        return "mean_auroc"
    return "clinical_micro_f1" if sections & {"findings", "variant", *of_the_reader} else "bleu_4"
