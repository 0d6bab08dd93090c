"""How a training run opens: with its estimate, even where the data would take long to ingest."""

import logging
from collections.abc import Sequence

from glve_cedt.components.data.data_source import DataSource
from glve_cedt.components.data.ingestion.result_cache import Glance
from glve_cedt.flows.costing.estimate import Estimate, estimate, within_hours
from glve_cedt.flows.runtime import stages
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.plan import plan_training
from glve_cedt.flows.runtime.request import Request
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.tasks.data import for_training, ingest_sources
from glve_cedt.flows.tasks.warm_start import image_sides, knowing_the_parent

log = logging.getLogger(__name__)


def dry_run(request: Request) -> Estimate:
    """It needs no Prefect server, and logs no run."""
    session, glance = Session(plan_training(request), request.fresh), Glance()
    data = ingest_sources(session, request.sources.each(), image_sides(session), glance)
    return _first_estimate(session, data, glance, request.hours)


def ingest_for_training(session: Session, sources: Sequence[DataSource], hours: float | None) -> Data:
    """Where many files are new, a glance at them gives an estimate first, and a run that can't fit ends at once."""
    sides, glance = image_sides(session), Glance()
    data = ingest_sources(session, sources, sides, glance)
    if not glance.unread:
        return data
    cost = _first_estimate(session, data, glance, hours)
    del data
    log.info(cost.summary)
    session.status.expect({step.name: step.seconds for step in cost.steps})
    with session.status.stage(stages.INGEST):
        return ingest_sources(session, sources, sides)


def _first_estimate(session: Session, data: Data, glance: Glance, hours: float | None) -> Estimate:
    data = data.keeping_back(session.settings.gate.reserve)
    if not glance.unread:  # a sketch has no real pictures by which to know patients
        session, data = knowing_the_parent(session, data)
    session, data = for_training(session, data)
    return estimate(within_hours(session, data, hours), data, glance=glance)
