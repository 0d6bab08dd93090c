"""Putting a version through the gate."""

import logging

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Completed

from glve_cedt.components.release import promotion
from glve_cedt.components.release.promotion import Decision
from glve_cedt.flows.runtime.session import Session
from glve_cedt.infra.mlflow.registry import Version

log = logging.getLogger(__name__)


@task(cache_policy=NO_CACHE)
def gate(session: Session, candidate: Version, force: bool = False, reason: str | None = None) -> Decision:
    decision = promotion.promote(session.registry, candidate, session.settings, force, reason)
    log.info(decision.summary)
    return decision


def final_state(result: object, decision: Decision | None) -> State:
    """A refusal is the gate at work, not a failure. It has a state name of its own, for automations to act on."""
    name = "Refused" if decision and decision.outcome == "refused" else "Completed"
    return Completed(name=name, message=decision.summary if decision else None, data=result)
