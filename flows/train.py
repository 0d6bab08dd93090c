"""`train-glve-cedt`: the whole pipeline."""

import logging
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

from prefect.client.schemas.objects import State

from glve_cedt.components.reporting.account import as_plain_text
from glve_cedt.flows.costing.estimate import begin, ingest_for_training, within_hours
from glve_cedt.flows.runtime.plan import NOT_PRETRAINED, plan_training
from glve_cedt.flows.runtime.request import Request
from glve_cedt.flows.runtime.session import Data, Session
from glve_cedt.flows.runtime.status import CALIBRATE, REGISTER, SCORE_READER, reports_stage
from glve_cedt.flows.runtime.supervision import pipeline_flow
from glve_cedt.flows.runtime.workers import dask_workers
from glve_cedt.flows.tasks.data import for_training, given_or_demo, validate
from glve_cedt.flows.tasks.page import announce
from glve_cedt.flows.tasks.pretraining import Extractor, knowing_the_parent, pretrain, pretrains
from glve_cedt.flows.tasks.reader import (
    CalibratedReader,
    calibrate_reader,
    member_recipe,
    score_reader,
    train_on_workers,
    train_reader,
)
from glve_cedt.flows.tasks.release import Fitted, final_state, gate, register, warn_if_too_small_for_the_gate
from glve_cedt.flows.tasks.summary import Outcome, summarise
from glve_cedt.flows.tasks.writer import WrittenSeed, score_seed, write_seeds
from glve_cedt.infra.mlflow.registry import Version
from glve_cedt.infra.mlflow.tracking import Run

log = logging.getLogger(__name__)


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
        outcome = release(session, run, ingested, fit_and_score(session, run, ingested), request.promote)
    return final_state(outcome, outcome.decision)


@dataclass(frozen=True)
class Trained:
    extractor: Extractor | None
    reader: CalibratedReader | None
    seeds: Iterator[WrittenSeed]  # no writer is trained until the first of them is taken


def fit(
    session: Session,
    run: Run,
    data: Data,
    extractor: Extractor | None = None,
    for_workers: Collection[str] = (),
    served_only: bool = False,
) -> Trained:
    """Pretrain unless an `extractor` is given, then train the reader and each seed's writer.

    Dask workers may take the stages `for_workers`. With `served_only`, reports are written in just that style.
    """
    settings, reader = session.settings, None
    if pretrains(settings, data) and not extractor:
        extractor = pretrain(session, run, data)
    if settings.findings.enabled:
        recipe = member_recipe(session, data, extractor)
        members = train_reader(session, run, recipe, train_on_workers(session, run, recipe, for_workers))
        with session.status.stage(CALIBRATE):
            reader = calibrate_reader(session, data, members)

    def seeds() -> Iterator[WrittenSeed]:
        jobs = sum(reports_stage(settings, seed) in for_workers for seed in settings.seeds)
        with dask_workers(session, jobs) as workers:
            written = write_seeds(workers, session, run, data, extractor, reader, served_only)
            if workers:  # they end before any scoring, which needs their memory
                written = iter(list(written))
        yield from written

    return Trained(extractor, reader, seeds() if data.with_reports else iter(()))


def fit_and_score(session: Session, run: Run, data: Data, extractor: Extractor | None = None) -> Fitted:
    to_do = begin(session, data, extractor)
    warn_if_too_small_for_the_gate(session, data)
    if data.with_reports and not (extractor or data.chestxray14):
        log.info(NOT_PRETRAINED)
    trained, reader = fit(session, run, data, extractor, for_workers=to_do), None
    if trained.reader:
        with session.status.stage(SCORE_READER):
            reader = score_reader(session, run, data, trained.reader)
    return Fitted(trained.extractor, reader, [score_seed(session, run, data, seed) for seed in trained.seeds])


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
