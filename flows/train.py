"""`train-glve-cedt`: the whole pipeline."""

from dataclasses import replace

from prefect import flow
from prefect.client.schemas.objects import State

from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.plan import plan_training
from glve_cedt.flows.runtime.request import Request, takes_request
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.runtime.supervision import supervised
from glve_cedt.flows.runtime.workers import dask_workers
from glve_cedt.flows.tasks.data import for_training, given_or_demo, ingest_sources, validate
from glve_cedt.flows.tasks.disk import check_disk
from glve_cedt.flows.tasks.outcome import Outcome, ReaderAlone, SeedOutcome
from glve_cedt.flows.tasks.pretraining import Extractor, pretrain_if_wanted
from glve_cedt.flows.tasks.reader import train_reader
from glve_cedt.flows.tasks.reader_outcome import ReaderOutcome, score_and_register
from glve_cedt.flows.tasks.release import final_state, gate, register
from glve_cedt.flows.tasks.scoring import generate, score
from glve_cedt.flows.tasks.seed_jobs import submit_seeds
from glve_cedt.flows.tasks.summary import summarise, summarise_reader
from glve_cedt.flows.tasks.writer import train_writer
from glve_cedt.infra.mlflow.tracking import Run


@flow(name="train-glve-cedt")
@supervised
@takes_request()
def train_glve_cedt(request: Request) -> State[Outcome | ReaderAlone]:
    """From raw files to a registered candidate or, from labels alone, a reader. Without sources it runs the demo."""
    settings = plan_training(request)
    session = Session(settings, request.fresh)
    data = ingest_sources(session, given_or_demo(session, request.sources))
    session = for_training(session, data, reader_may_stand_alone=not request.promote)
    with session.run("train", data, settings.variant) as run:
        validate(session, run, data)
        check_disk(session, data)
        if not data.with_reports:
            return final_state(summarise_reader(session, run, data, reader_stage(session, run, data, None)), None)
        extractor = pretrain_if_wanted(session, run, data)
        reader = reader_stage(session, run, data, extractor)
        with dask_workers(session) as workers:
            seeds = submit_seeds(workers, session, run, data, extractor, reader)
            writers = [train_and_score(session, run, data, extractor, reader, seed) for seed in seeds]
        outcome = summarise(session, run, data, extractor, reader, writers)
        if request.promote:
            outcome = replace(outcome, decision=gate(session, outcome.best.version))
            run.tag(gate="decided")
    return final_state(outcome, outcome.decision)


def reader_stage(session: Session, parent: Run, data: Data, extractor: Extractor | None) -> ReaderOutcome | None:
    trained = train_reader(session, parent, data, extractor) if session.settings.findings.enabled else None
    return score_and_register(session, parent, data, extractor, trained) if trained else None


def train_and_score(
    session: Session, parent: Run, data: Data, extractor: Extractor | None, reader: ReaderOutcome | None, seed: int
) -> SeedOutcome:
    """One seed's branch of the pipeline, which `retrain` and `reproduce` have too."""
    with parent.seed(seed) as run:
        model, training = train_writer(session, run, data, extractor, reader.trained if reader else None, seed)
        reports = {split: generate(session, run, data, model, split) for split in session.splits}
        scores = {split: score(session, run, data, reports[split], split) for split in session.splits}
        version = register(session, run, data, extractor, reader, seed, model, scores)
    return SeedOutcome(seed, run, model, version, training, reports, scores)
