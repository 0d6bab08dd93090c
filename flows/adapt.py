"""`adapt`: fit a released model to a site, from a few hundred labelled studies."""

import logging
from dataclasses import replace

from prefect.client.schemas.objects import State

from glve_cedt.components.release.audited import divide
from glve_cedt.components.text.wording import counted
from glve_cedt.flows.runtime.plan import plan_adaptation
from glve_cedt.flows.runtime.request import A_MODEL, Request
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.runtime.supervision import pipeline_flow
from glve_cedt.flows.tasks.adapting import (
    AdaptOutcome,
    adapt_to_site,
    find_parent,
    finding_settings,
    registered_parent,
    with_page,
)
from glve_cedt.flows.tasks.data import ingest_for_a_model, validate
from glve_cedt.flows.tasks.page import announce
from glve_cedt.flows.tasks.release import final_state, gate
from glve_cedt.infra.settings_loading import flatten

log = logging.getLogger(__name__)


@pipeline_flow("adapt", model=A_MODEL)
def adapt(
    model: str | int = "champion",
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
    config: str | None = None,
    overrides: list[str] | None = None,
    promote: bool = False,
    deployed_overrides: list[str] | None = None,
) -> State[AdaptOutcome]:
    """Recalibrate a model for a site's labelled studies, and register the result as the candidate."""
    request = Request.of(locals())
    session = Session(plan_adaptation(request))
    parent = find_parent(session, str(model))
    findings = finding_settings(parent, request, session.settings.findings)
    sources = request.sources.each()
    ingested = ingest_for_a_model(session, sources, parent.predictor.model.image_sides)
    site = divide(parent, ingested.manifests, session.settings, session.workspace)
    left_out = counted(site.left_out) or "none"
    log.info(
        "Adapting on %d studies, with %d kept back. Left out: %s.", len(site.fitted), len(site.kept_back), left_out
    )
    parent_version = registered_parent(session, parent, str(model))
    params = parent.settings(session.tracker) | flatten(
        {"findings": findings.model_dump(), "adapt": session.settings.adapt.model_dump()}
    )
    name = f"adapt {parent_version} to {ingested.called}"
    with session.run("adapt", ingested, str(parent_version), repr(params), name=name, params=params) as run:
        validate(session, run, ingested, needs_splits=False)
        outcome = adapt_to_site(session, run, ingested, parent, parent_version, site, findings)
        if request.promote:
            outcome = replace(outcome, decision=gate(session, outcome.version))
        outcome = with_page(session, run, ingested, outcome)
        announce(session, run, outcome.account, outcome.version, outcome.decision)
    return final_state(outcome, outcome.decision)
