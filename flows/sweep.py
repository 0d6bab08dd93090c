"""`sweep`: try settings on the validation split, and rank them. It registers nothing."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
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
from glve_cedt.flows.runtime.supervision import pipeline_flow, task
from glve_cedt.flows.runtime.workers import Assignment, Workers, WorkersDied, dask_workers, when_done
from glve_cedt.flows.tasks.data import for_training, given_or_demo, ingest_sources, validate, with_own_length
from glve_cedt.flows.tasks.page import announce
from glve_cedt.flows.tasks.pretraining import image_sides, knowing_the_parent, names_a_model, pretrain, pretrains
from glve_cedt.flows.tasks.reader import calibrate_reader, member_recipe, train_reader
from glve_cedt.flows.tasks.scoring import input_faults, predict
from glve_cedt.flows.tasks.writer import train_writer
from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.mlflow.tracking import Run, TrackingError
from glve_cedt.infra.settings_loading import flatten
from glve_cedt.infra.storage.files import DISK_FULL, atomic

CONFIG = "best-settings.yaml"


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


log = logging.getLogger(__name__)


class TrialFailed(GlveError):
    """One trial's fault, which doesn't end the sweep."""


@dataclass(frozen=True)
class TrialJob:
    assignment: Assignment
    name: str
    with_writer: bool

    def run(self) -> str | None:
        """Returns the cause of a failure."""
        with self.assignment.taken_up() as (session, parent):
            data = self.assignment.local_data(session, parent, with_labels=True)
            try:
                with _trial_run(parent, self.name) as run:
                    _validation_predictions(session, run, data, self.with_writer)
            except TrialFailed as failure:
                return str(failure)
        return None


def run_trials(
    workers: Workers | None, session: Session, parent: Run, data: Data, plan: SweepPlan, trials: Sequence[Trial]
) -> list[TrialResult]:
    """Any workers get all the trials at once. The flow then finds their steps finished, and scores them in order."""
    jobs = {}
    for trial in trials if workers else ():
        try:
            settings = with_own_length(plan.settings(trial), data)
        except InputError:
            continue  # it is recorded as failed below
        assert workers
        assignment = Assignment.of(session.with_settings(settings), parent, data, workers, steps=())
        job = TrialJob(assignment, trial_name(trial), plan.needs_a_writer(settings))
        jobs[job.name] = workers.submit(f"train and predict, trial {job.name}", job.run)
    results = []
    for trial in trials:
        name = trial_name(trial)
        try:
            failure = when_done(name, jobs[name]) if name in jobs else None
        except WorkersDied as error:
            failure = str(error)
        results.append(score_trial(session, parent, data, plan, trial, name, failure))
    return results


@task(name="trial", task_run_name="score trial {name}")
def score_trial(
    base: Session, parent: Run, data: Data, plan: SweepPlan, trial: Trial, name: str, failure: str | None
) -> TrialResult:
    log.info("Trial %s", name)
    try:
        with _trial_run(parent, name) as run:
            if failure:
                raise TrialFailed(failure)
            session = base.with_settings(with_own_length(plan.settings(trial), data))
            run.log_params(flatten(session.recipe))
            by_seed = _validation_predictions(session, run, data, plan.needs_a_writer(session.settings))
            method, studies = Method.of(session.settings.evaluate, session.lexicon), validation_studies(data)
            draws = [metric_draws(plan.metric, studies, data.studies("train"), seed, method) for seed in by_seed]
            result = TrialResult(run.id, trial, np.array(draws))
            assert result.value is not None
            bounds = (
                {f"val_{plan.metric}_{end}": bound for end, bound in vars(result.interval).items()}
                if result.interval
                else {}
            )
            run.log_metrics({f"val_{plan.metric}": result.value, **bounds})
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


def _validation_predictions(session: Session, run: Run, data: Data, with_writer: bool) -> list[list[Prediction]]:
    """In the style that is served: of each seed or, without a writer, of the reader."""
    settings, studies = session.settings, validation_studies(data)
    extractor = pretrain.fn(session, run, data) if pretrains(settings, data) else None
    reader = None
    if settings.findings.enabled:
        recipe = member_recipe(session, data, extractor)
        reader = calibrate_reader.fn(session, data, train_reader.fn(session, run, recipe))
    models = [(run, reader.stored)] if reader and not with_writer else []
    for seed in () if models else settings.seeds:
        with run.seed(seed) as seed_run:
            models.append((seed_run, train_writer.fn(session, seed_run, data, extractor, reader, seed)[0]))
    style = GROUNDED if reader else CONVENTIONAL
    by_seed: list[list[Prediction]] = []
    for its_run, model in models:
        faults = input_faults(session, model, studies)
        predictions, address = predict(session, model, studies, style, faults, settings.train.freeze_extractor)
        tag = {predictions_tag("val", style): address}
        its_run.tag(**tag)
        if not by_seed and its_run is not run:  # the trial's own run has its first seed's
            run.tag(**tag)
        by_seed.append(predictions)
    return by_seed
