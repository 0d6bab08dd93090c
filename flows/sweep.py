"""`sweep`: try settings on the validation split, and rank them. It registers nothing."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.comparison import LOWER_IS_BETTER
from glve_cedt.components.evaluation.scorer import Method
from glve_cedt.components.evaluation.titles import bounds, number
from glve_cedt.components.inference.prediction import CONVENTIONAL, GROUNDED, Prediction
from glve_cedt.components.release.lineage import predictions_tag
from glve_cedt.components.reporting.account import markdown_table
from glve_cedt.components.sweep import (
    OF_THE_WORDING,
    Search,
    Trial,
    TrialResult,
    metric_draws,
    ranked,
    trial_name,
    verdict,
)
from glve_cedt.flows.runtime.plan import SweepPlan
from glve_cedt.flows.runtime.request import SWEEP, Request
from glve_cedt.flows.runtime.session import Data, Session
from glve_cedt.flows.runtime.status import reports_stage
from glve_cedt.flows.runtime.supervision import pipeline_flow, task
from glve_cedt.flows.runtime.workers import Workers, WorkersDied, dask_workers, local_data
from glve_cedt.flows.tasks.data import (
    ONLY_A_READER,
    for_training,
    given_or_demo,
    ingest_sources,
    validate,
    with_own_length,
)
from glve_cedt.flows.tasks.page import announce
from glve_cedt.flows.tasks.pretraining import image_sides, knowing_the_parent, names_a_model
from glve_cedt.flows.tasks.scoring import input_faults, predict
from glve_cedt.flows.train import fit
from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.mlflow.tracking import Run, TrackingError
from glve_cedt.infra.settings_loading import flatten
from glve_cedt.infra.storage.files import DISK_FULL, atomic

CONFIG = "best-settings.yaml"

BySeed = list[list[Prediction]]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SweepOutcome:
    run_id: str
    plan: SweepPlan
    studies: int
    trials: list[TrialResult]  # the best first
    verdict: str
    is_clear: bool
    config: Path

    @property
    def table(self) -> tuple[list[str], list[list[str]]]:
        metric = self.plan.metric
        rows = [
            [
                trial_name(trial.settings),
                number(metric, trial.value) or "failed",
                bounds(metric, trial.interval),
                trial.run_id[:8],
            ]
            for trial in self.trials
        ]
        return [f"on {self.studies} validation studies", metric, "95% interval", "run"], rows

    def to_json(self) -> dict[str, Any]:
        trials = [trial.to_json(self.plan.typed(trial.settings)) for trial in self.trials]
        document = {"run_id": self.run_id, "metric": self.plan.metric, "n": self.studies, "trials": trials}
        return document | {
            "best": trials[0],
            "clear": self.is_clear,
            "verdict": self.verdict,
            "config": str(self.config),
        }


@pipeline_flow("sweep", **SWEEP)
def sweep(
    tries: list[str] | str | None = None,
    trials: int | None = None,
    metric: str | None = None,
    *,
    iu_xray: str | None = None,
    chestxray14: str | None = None,
    studies: str | None = None,
    split: str | None = None,
    chestxray14_split: str | None = None,
    data: list[str] | None = None,
    columns: list[str] | None = None,
    reports: str | None = None,
    numbering: list[str] | None = None,
    preset: str | None = None,
    variant: str | None = None,
    seeds: list[int] | int | str | None = None,
    config: str | None = None,
    overrides: list[str] | None = None,
    deployed_overrides: list[str] | None = None,
) -> SweepOutcome:
    """Try settings on the validation split, and rank them. Without sources, on the demo data."""
    request = Request.of(locals())
    plan = SweepPlan.of(request, tries, trials, metric)
    session = Session(plan.base)
    ingested = ingest_sources(session, given_or_demo(session, request.sources), image_sides(session))
    ingested = ingested.keeping_back(session.settings.gate.reserve)
    if any(names_a_model(value) for tried in plan.tries if tried.key == "reader.backbone" for value in tried.values):
        raise InputError(
            "Stored models have seen different patients, so their trials don't compare. Give one with --set."
        )
    session, ingested = for_training(*knowing_the_parent(session, ingested))
    if plan.metric in OF_THE_WORDING and not ingested.with_reports:
        raise InputError(f"{plan.metric} needs reports, and these studies have only labels. Choose another --metric.")
    maximise = plan.metric not in LOWER_IS_BETTER
    search = Search(plan.tries, plan.count, plan.base, maximise, plan.is_valid)
    name = f"sweep of {', '.join(tried.key for tried in plan.tries)} by {plan.metric}"
    with session.run("sweep", ingested, name, repr(plan.tries), name=name, params={"metric": plan.metric}) as run:
        validate(session, run, ingested)
        results: list[TrialResult] = []
        with dask_workers(session, plan.count) as workers:
            for trials_of_round in search.rounds():
                for result in run_trials(workers, session, run, ingested, plan, trials_of_round):
                    search.tell(result.settings, result.value)
                    results.append(result)
        return conclude(session, run, plan, len(validation_studies(ingested)), ranked(results, plan.metric))


def conclude(session: Session, run: Run, plan: SweepPlan, studies: int, results: list[TrialResult]) -> SweepOutcome:
    best, config = results[0], session.workspace.reports / run.id / CONFIG
    if best.value is None:
        raise GlveError(f"Every trial failed. The first, {trial_name(best.settings)}: {best.error}")
    with atomic(config) as partial:
        partial.write_text(plan.config(best.settings), encoding="utf-8")
    outcome = SweepOutcome(run.id, plan, studies, results, *verdict(results, plan.metric), config)
    run.log_text(CONFIG, config.read_text(encoding="utf-8"))
    run.log_json("sweep.json", outcome.to_json())
    run.log_metrics({f"val_{plan.metric}": best.value})
    announce(session, run, outcome.verdict, details=markdown_table(*outcome.table))
    return outcome


class TrialFailed(GlveError):
    """One trial's fault, which doesn't end the sweep."""


def run_trials(
    workers: Workers | None, session: Session, parent: Run, data: Data, plan: SweepPlan, trials: Sequence[Trial]
) -> list[TrialResult]:
    """Any workers get all the trials at once, and the flow scores their predictions in order."""
    jobs = {}
    if workers:
        for trial in filter(plan.is_valid, trials):  # the others are recorded as failed below
            name, settings = trial_name(trial), with_own_length(plan.settings(trial), data)
            work = partial(_trial_on_a_worker, data, name, plan.metric)
            jobs[name] = workers.submit(
                "train and predict", f"trial {name}", session.with_settings(settings), parent, work
            )
    return [run_trial(session, parent, data, plan, trial, jobs.get(trial_name(trial))) for trial in trials]


def _trial_on_a_worker(data: Data, name: str, metric: str, session: Session, parent: Run) -> BySeed | str:
    """Returns the predictions, or the cause of a failure."""
    data = local_data(session, parent, data, with_labels=True)
    try:
        with _trial_run(parent, name) as run:
            return _validation_predictions(session, run, data, metric)
    except TrialFailed as failure:
        return str(failure)


@task(name="trial", task_run_name=lambda parameters: f"score trial {trial_name(parameters['trial'])}")
def run_trial(
    base: Session, parent: Run, data: Data, plan: SweepPlan, trial: Trial, job: Callable[[], BySeed | str] | None
) -> TrialResult:
    """It is trained here, unless it is a worker's `job`."""
    name = trial_name(trial)
    try:
        by_seed = job() if job else None
    except WorkersDied as error:
        by_seed = str(error)
    log.info("Trial %s", name)
    try:
        with _trial_run(parent, name) as run:
            if isinstance(by_seed, str):
                raise TrialFailed(by_seed)
            session = base.with_settings(with_own_length(plan.settings(trial), data))
            run.log_params(flatten(session.recipe))
            by_seed = by_seed or _validation_predictions(session, run, data, plan.metric)
            method, studies = Method.of(session.settings.evaluate, session.lexicon), validation_studies(data)
            draws = [metric_draws(plan.metric, studies, data.studies("train"), seed, method) for seed in by_seed]
            result = TrialResult(run.id, trial, np.array(draws))
            assert result.value is not None
            run.log_metrics({f"val_{plan.metric}": result.value})
            if result.interval:
                run.log_metrics({f"val_{plan.metric}_{end}": bound for end, bound in vars(result.interval).items()})
    except TrialFailed as error:
        log.warning("Trial %s failed, and the sweep goes on: %s", name, error)
        run.tag(error=str(error)[:1000])
        return TrialResult(run.id, trial, error=str(error))
    return result


def validation_studies(data: Data) -> list[Study]:
    """Those with reports or, without any, those of the first data set."""
    studies = data.studies("val") or data.labelled("val")
    return studies if data.with_reports else [study for study in studies if study.dataset == studies[0].dataset]


@contextmanager
def _trial_run(parent: Run, name: str) -> Iterator[Run]:
    """What would fail every trial alike, as a full disk does, still ends the sweep."""
    try:
        with parent.child(name, with_parent=False) as run:
            yield run
    except Exception as error:
        if isinstance(error, TrackingError) or (isinstance(error, OSError) and error.errno in DISK_FULL):
            raise
        raise TrialFailed(str(error) if isinstance(error, GlveError) else repr(error)) from error


def _validation_predictions(session: Session, run: Run, data: Data, metric: str) -> BySeed:
    """In the style that is served: of each seed or, without a writer, of the reader."""
    trained = fit(session, run, data, served_only=True)
    style = GROUNDED if trained.reader else CONVENTIONAL
    tag, by_seed = predictions_tag("val", style), []
    if trained.reader and metric not in OF_THE_WORDING:
        model, studies = trained.reader.stored, validation_studies(data)
        faults = input_faults(session, model, studies)
        predictions, address = predict(session, model, studies, style, faults, session.settings.train.freeze_extractor)
        run.tag(**{tag: address})
        return [predictions]
    for written in trained.seeds:
        by_seed.append(written.predictions["val"][style])
        session.status.finish(reports_stage(session.settings, written.seed))
    if not by_seed:
        raise InputError(f"{ONLY_A_READER}.")
    with run.seed(session.settings.seeds[0]) as first:
        run.tag(**{tag: first.tags[tag]})
    return by_seed
