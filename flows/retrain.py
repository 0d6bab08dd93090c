"""`retrain`: the scheduled flow. It trains only when data or settings are new, and releases only through the gate."""

import logging

from prefect import flow
from prefect.client.schemas.objects import State
from prefect.states import Completed

from glve_cedt.flows.runtime.plan import check_releasable, for_sources, plan_settings
from glve_cedt.flows.runtime.request import SOURCES, Request, takes_request
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.runtime.sources import PASS_STUDIES
from glve_cedt.flows.runtime.supervision import supervised
from glve_cedt.flows.runtime.workers import dask_workers
from glve_cedt.flows.tasks.changes import last_training, report_changes
from glve_cedt.flows.tasks.data import for_training, ingest_sources, validate
from glve_cedt.flows.tasks.disk import check_disk
from glve_cedt.flows.tasks.pretraining import pretrain_if_wanted, registered_extractor
from glve_cedt.flows.tasks.release import final_state, gate
from glve_cedt.flows.tasks.seed_jobs import submit_seeds
from glve_cedt.flows.tasks.summary import summarise
from glve_cedt.flows.train import reader_stage, train_and_score
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.locks import exclusive

log = logging.getLogger(__name__)


@flow(name="retrain")
@supervised
@takes_request(*SOURCES, "preset", "seeds", "config", "overrides")
def retrain(request: Request) -> State:
    """Train on the sources if they or the settings have changed, and promote the result if it passes the gate."""
    if not request.sources.may_have_reports:
        raise InputError(
            "Retraining has no sources, and never trains on the demo data. "
            f"{PASS_STUDIES} to `glve up` or `glve deploy`."
        )
    settings = plan_settings(request)
    check_releasable(settings)
    session = Session(settings)
    with exclusive(session.workspace, "retrain"):  # between workers, the deployment's concurrency limit does this
        data = ingest_sources(session, request.sources.each())
        extractor = registered_extractor(session, data) if settings.extractor.pretrained else None
        if not extractor:
            session = session.with_settings(for_sources(request, settings))
        session = for_training(session, data)
        if session.tracker.newest(session.experiment, gate="decided", inputs=session.inputs(data)):
            log.info(unchanged := "These data and settings have been through the gate already: nothing to train.")
            return Completed(name="Skipped", message=unchanged)
        earlier = last_training(session, data)
        with session.run("retrain", data) as run:
            validate(session, run, data)
            check_disk(session, data)
            report_changes(session, run, data, earlier)
            extractor = extractor or pretrain_if_wanted(session, run, data)
            reader = reader_stage(session, run, data, extractor)
            with dask_workers(session) as workers:
                seeds = submit_seeds(workers, session, run, data, extractor, reader)
                writers = [train_and_score(session, run, data, extractor, reader, seed) for seed in seeds]
            decision = gate(session, summarise(session, run, data, extractor, reader, writers).best.version)
            run.log_json("decision.json", decision.to_json())
            run.tag(gate="decided")
    return final_state(decision, decision)
