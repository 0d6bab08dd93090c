"""From a sweep's request to each trial's settings, with every check that reads no data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import yaml

from glve_cedt.components.release.logged_runs import is_incidental
from glve_cedt.components.sweep.ranking import METRICS, OF_THE_WORDING
from glve_cedt.components.sweep.search import Trial, Try, parse_tries, trial_count
from glve_cedt.flows.runtime.plan import for_sources, plan_settings, plan_training
from glve_cedt.flows.runtime.request import Request
from glve_cedt.infra.config.loading import as_overrides, flatten, read_changes
from glve_cedt.infra.config.names import one_of
from glve_cedt.infra.config.settings import Settings
from glve_cedt.infra.errors import InputError

OF_THE_DATA = ("text.section", "text.labeller", "gate.reserve", "device")  # all trials must have the same studies
NO_TEST = "evaluate.test=false"


@dataclass(frozen=True)
class SweepPlan:
    request: Request
    base: Settings
    tries: list[Try]
    count: int
    metric: str

    @classmethod
    def of(
        cls, request: Request, texts: Sequence[str] | str | None, trials: int | None, metric: str | None
    ) -> "SweepPlan":
        tries = parse_tries([texts] if isinstance(texts, str) else texts or ())
        if fixed := [tried.key for tried in tries if is_incidental(tried.key) or tried.key in OF_THE_DATA]:
            raise InputError(
                f"--try {fixed[0]}: it is the same for all trials, so that they compare. Give it with --set."
            )
        count = trial_count(tries, trials)
        base = plan_training(replace(request, overrides=[*(request.overrides or ()), NO_TEST]))
        metric = one_of(metric, METRICS, "metric") if metric else _default_metric(tries, request, base)
        plan = cls(replace(request, preset=base.preset), base, tries, count, metric)
        for tried in tries:
            for value in tried.values:
                plan._check_value(tried.key, value)
        return plan

    def settings(self, trial: Trial) -> Settings:
        request = self._request(trial)
        request = replace(request, overrides=[*(request.overrides or ()), NO_TEST])
        return for_sources(request, plan_settings(request))

    def is_valid(self, trial: Trial) -> bool:
        try:
            self.settings(trial)
        except InputError:
            return False
        return True

    def typed(self, trial: Trial) -> dict[str, Any]:
        """The trial's values in their settings' types, or as they were typed if they don't go together."""
        try:
            values = flatten(self.settings(trial).model_dump())
        except InputError:
            return dict(trial)
        return {key: values[key] for key in trial}

    def config(self, trial: Trial) -> str:
        """A settings file with the trial's values and the sweep's other settings."""
        request, settings = self._request(trial), self.settings(trial)
        values = flatten(settings.model_dump(mode="json"))
        changed = [key for key in read_changes(request.config, request.overrides or ()) if key != "evaluate.test"]
        keys = ["preset", *(["variant"] if request.variant else []), "seeds", *changed]
        return yaml.safe_dump({key: values[key] for key in keys}, sort_keys=False, default_flow_style=False)

    def needs_a_writer(self, settings: Settings) -> bool:
        return self.metric in OF_THE_WORDING or not settings.findings.enabled

    def _request(self, trial: Trial) -> Request:
        named = {name: trial.get(name, getattr(self.request, name)) for name in ("preset", "variant")}
        overrides = [*(self.request.overrides or ()), *as_overrides(trial)]
        return replace(self.request, overrides=overrides, preset=named["preset"], variant=named["variant"])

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


def _default_metric(tries: Sequence[Try], request: Request, base: Settings) -> str:
    sections = {tried.key.partition(".")[0] for tried in tries}
    of_the_reader = {"reader", "finetune", *(("extractor", "pretrain") if base.findings.enabled else ())}
    if sections <= of_the_reader or (
        request.sources and not request.sources.may_have_reports and "findings" not in sections
    ):
        return "mean_auroc"
    return "clinical_micro_f1" if sections & {"findings", "variant", *of_the_reader} else "bleu_4"
