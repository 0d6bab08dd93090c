"""A sweep's trials: training what each needs, here or on a Dask worker, and scoring it on validation."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.reports.scorer import Method
from glve_cedt.components.inference.prediction import CONVENTIONAL, GROUNDED, Prediction
from glve_cedt.components.release.logged_runs import predictions_tag
from glve_cedt.components.sweep.ranking import TrialResult, metric_draws
from glve_cedt.components.sweep.search import Trial, trial_name
from glve_cedt.flows.runtime.assignment import Assignment
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.runtime.sweep_plan import SweepPlan
from glve_cedt.flows.runtime.task import task
from glve_cedt.flows.runtime.workers import Workers, WorkersDied, when_done
from glve_cedt.flows.tasks.data import with_own_length
from glve_cedt.flows.tasks.members import member_recipe
from glve_cedt.flows.tasks.predicting import input_faults, predict
from glve_cedt.flows.tasks.pretraining import pretrain, pretrains
from glve_cedt.flows.tasks.reader import calibrate_reader, train_reader
from glve_cedt.flows.tasks.writer import train_writer
from glve_cedt.infra.config.loading import flatten
from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.mlflow.client import TrackingError
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.storage.files import DISK_FULL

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
