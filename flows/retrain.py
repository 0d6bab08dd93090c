"""`retrain`: the scheduled flow. It trains only when data or settings are new, and releases only through the gate."""

import logging
from functools import partial

from prefect.client.schemas.objects import State
from prefect.states import Completed

from glve_cedt.flows.costing.estimate import within_hours
from glve_cedt.flows.runtime.form import pipeline_flow
from glve_cedt.flows.runtime.plan import check_releasable, for_sources, plan_settings
from glve_cedt.flows.runtime.request import SOURCES, Request
from glve_cedt.flows.runtime.resources import check_machine
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.runtime.sources import PASS_STUDIES
from glve_cedt.flows.tasks.champion import adapted_like_the_champion, keeping_back_for_the_gate
from glve_cedt.flows.tasks.data import for_training, ingest_sources, last_training, report_changes, validate
from glve_cedt.flows.tasks.links import announce
from glve_cedt.flows.tasks.pretraining import is_pretrained, pretrains, registered_extractor
from glve_cedt.flows.tasks.release import final_state
from glve_cedt.flows.tasks.warm_start import image_sides, knowing_the_parent
from glve_cedt.flows.train import fit, release
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import digest
from glve_cedt.infra.storage.locks import exclusive

UNCHANGED = "These data and settings have been through the gate already: nothing to train."

log = logging.getLogger(__name__)


@pipeline_flow("retrain", *SOURCES, "preset", "seeds", "config", "overrides", "hours")
def retrain(request: Request) -> State:
    """Train on the sources if they or the settings have changed, and promote the result if it passes the gate."""
    if not request.sources.each():
        raise InputError(
            "Retraining has no sources, and never trains on the demo data. "
            f"{PASS_STUDIES} to `glve up` or `glve deploy`."
        )
    settings = plan_settings(request)
    check_releasable(settings)
    check_machine(settings)
    session = Session(settings)
    with exclusive(session.workspace, "retrain"):  # between workers, the deployment's concurrency limit does this
        sides = image_sides(session, needs_weights=not is_pretrained(settings))  # a registered extractor may do
        data = keeping_back_for_the_gate(session, ingest_sources(session, request.sources.each(), sides))
        extractor = registered_extractor(session, data) if pretrains(settings, data) else None
        if not extractor:
            session = session.with_settings(for_sources(request, settings))
        session, data = for_training(session, data)
        inputs = session.inputs(data)  # before an alias in reader.backbone is resolved, which each release moves
        inputs = digest(inputs, request.hours) if request.hours else inputs
        if session.tracker.newest(session.experiment, gate="decided", inputs=inputs):
            log.info(UNCHANGED)
            announce(session, None, UNCHANGED)
            return Completed(name="Skipped", message=UNCHANGED)
        earlier = last_training(session, data)
        session, data = knowing_the_parent(session, data)
        session = within_hours(session, data, request.hours, extractor)
        with session.run("retrain", data) as run:
            run.tag(inputs=inputs)
            validate(session, run, data)
            report_changes(session, run, data, earlier)
            fitted = fit(session, run, data, extractor)
            adapt = partial(adapted_like_the_champion, session, run, request)
            decision = release(session, run, data, fitted, promote=True, prepare=adapt).decision
    return final_state(decision, decision)
