"""`train-glve-cedt`: the whole pipeline."""

from collections.abc import Callable
from dataclasses import replace

from prefect.client.schemas.objects import State

from glve_cedt.components.reporting.account import as_plain_text
from glve_cedt.flows.costing.estimate import begin, ingest_for_training, within_hours
from glve_cedt.flows.runtime.plan import plan_training
from glve_cedt.flows.runtime.request import Request
from glve_cedt.flows.runtime.session import Data, Session
from glve_cedt.flows.runtime.status import CALIBRATE, REGISTER, SCORE_READER, reports_stage
from glve_cedt.flows.runtime.supervision import pipeline_flow
from glve_cedt.flows.runtime.workers import dask_workers
from glve_cedt.flows.tasks.data import for_training, given_or_demo, validate
from glve_cedt.flows.tasks.page import announce
from glve_cedt.flows.tasks.pretraining import Extractor, knowing_the_parent, pretrain_if_wanted
from glve_cedt.flows.tasks.reader import calibrate_reader, member_recipe, score_reader, train_on_workers, train_reader
from glve_cedt.flows.tasks.release import Fitted, final_state, gate, register, warn_if_too_small_for_the_gate
from glve_cedt.flows.tasks.summary import Outcome, summarise
from glve_cedt.flows.tasks.writer import fit_seed, submit_seeds
from glve_cedt.infra.mlflow.registry import Version
from glve_cedt.infra.mlflow.tracking import Run


@pipeline_flow("train-glve-cedt")
def train_glve_cedt(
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
    fresh: list[str] | None = None,
    promote: bool = False,
    hours: float | None = None,
    name: str | None = None,
    tags: list[str] | None = None,
    deployed_overrides: list[str] | None = None,
) -> State[Outcome]:
    """From raw files to a registered candidate, which from labels alone is a reader. Without sources, the demo."""
    request = Request.of(locals())
    session = Session(plan_training(request), request.fresh)
    ingested = ingest_for_training(session, given_or_demo(session, request.sources), request.hours)
    session, ingested = for_training(*knowing_the_parent(session, ingested.keeping_back(session.settings.gate.reserve)))
    session = within_hours(session, ingested, request.hours)
    with session.run("train", ingested, session.settings.variant, request=request) as run:
        validate(session, run, ingested)
        outcome = release(session, run, ingested, fit(session, run, ingested), request.promote)
    return final_state(outcome, outcome.decision)


def fit(session: Session, run: Run, data: Data, extractor: Extractor | None = None) -> Fitted:
    """Pretrain unless an `extractor` is given, then train and score the reader and each seed's writer."""
    finished = begin(session, data, extractor)
    warn_if_too_small_for_the_gate(session, data)
    if data.with_reports and not extractor:
        extractor = pretrain_if_wanted(session, run, data)
    reader = scored_reader = None
    if session.settings.findings.enabled:
        recipe = member_recipe(session, data, extractor)
        train_on_workers(session, run, data, recipe, finished)
        trained = train_reader(session, run, recipe)
        with session.status.stage(CALIBRATE):
            reader = calibrate_reader(session, data, trained)
        with session.status.stage(SCORE_READER):
            scored_reader = score_reader(session, run, data, reader)
    if not data.with_reports:
        return Fitted(None, scored_reader, [])
    to_do = [seed for seed in session.settings.seeds if reports_stage(session.settings, seed) not in finished]
    with dask_workers(session, len(to_do)) as workers:
        seeds = list(submit_seeds(workers, session, run, data, extractor, reader))
    scored_seeds = [fit_seed(session, run, data, extractor, reader, seed) for seed in seeds]
    return Fitted(extractor, scored_reader, scored_seeds)


def release(
    session: Session,
    run: Run,
    data: Data,
    fitted: Fitted,
    promote: bool,
    prepare: Callable[[Version], Version] | None = None,
) -> Outcome:
    """Register what was fitted, write the run's summary and, with `promote`, put the candidate through the gate.

    `prepare` may give the gate another version in the candidate's place.
    """
    session.status.begin(REGISTER)
    outcome = summarise(session, run, data, fitted, register(session, run, data, fitted, for_release=promote))
    if promote:
        candidate = outcome.versions.best
        outcome = replace(outcome, decision=gate(session, prepare(candidate) if prepare else candidate))
        assert outcome.decision
        run.log_json("decision.json", outcome.decision.to_json())
        run.tag(gate="decided")
    changes = f"Changes to the {session.settings.preset} preset: {', '.join(session.changed_settings) or 'none'}."
    details = f"{as_plain_text(changes)}\n\n{outcome.legend}"
    announce(session, run, outcome.account, outcome.versions.best, outcome.decision, details)
    return outcome
