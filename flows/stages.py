"""The pipeline's stages as flows of their own."""

from prefect.client.schemas.objects import State

from glve_cedt.components.data.records import Manifest
from glve_cedt.components.release.references import find_version
from glve_cedt.flows.runtime.plan import check_machine, plan_settings
from glve_cedt.flows.runtime.request import Request
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.runtime.supervision import name_flow_run, pipeline_flow
from glve_cedt.flows.tasks.data import given_or_demo, ingest_sources, validate
from glve_cedt.flows.tasks.page import announce
from glve_cedt.flows.tasks.pretraining import can_be_pretrained, image_sides, pretrain
from glve_cedt.flows.tasks.release import final_state, gate, register_extractor
from glve_cedt.infra.errors import InputError


@pipeline_flow("ingest")
def ingest(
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
    deployed_overrides: list[str] | None = None,
) -> list[Manifest]:
    """Write and validate a manifest for each source."""
    request = Request.of(locals())
    session = Session(plan_settings(request))
    ingested = ingest_sources(session, given_or_demo(session, request.sources), sides=None)
    with session.run("ingest", ingested) as run:
        validate(session, run, ingested)
        sizes = (f"{manifest.dataset}, with {manifest.rows:,} studies" for manifest in ingested.manifests)
        announce(session, run, f"These passed validation: {'; '.join(sizes)}.")
    return list(ingested.manifests)


@pipeline_flow("pretrain-glve")
def pretrain_glve(
    *,
    chestxray14: str | None = None,
    chestxray14_split: str | None = None,
    preset: str | None = None,
    config: str | None = None,
    overrides: list[str] | None = None,
    fresh: list[str] | None = None,
    data: list[str] | None = None,
    deployed_overrides: list[str] | None = None,
) -> str:
    """Pretrain GLVE on ChestX-ray14 and register it. Later training with the same settings reuses the work."""
    request = Request.of(locals())
    session = Session(plan_settings(request), request.fresh)
    check_machine(session.settings)
    sources = [source for source in given_or_demo(session, request.sources) if source.kind == "chestxray14"]
    if not sources:
        raise InputError("GLVE is pretrained on ChestX-ray14, which is not among the sources. Pass chestxray14=SRC.")
    if session.settings.findings.enabled and not can_be_pretrained(session.settings.reader):
        raise InputError("A frozen backbone or a warm start is not pretrained. Change reader.tune or reader.backbone.")
    ingested = ingest_sources(session, sources, image_sides(session)).validating_on(
        session.settings.evaluate.val_studies
    )
    with session.run("pretrain", ingested) as run:
        validate(session, run, ingested)
        version = register_extractor(session, ingested, pretrain(session, run, ingested))
        announce(session, run, f"GLVE is pretrained, and registered as {version}.", version)
    return str(version)


@pipeline_flow(
    "promote",
    version="A version, such as 3, or an alias.",
    force="Promote although checks fail. It needs a reason.",
    reason="Why. It is recorded with the decision.",
)
def promote(
    version: str | int = "candidate",
    force: bool = False,
    reason: str | None = None,
    *,
    config: str | None = None,
    overrides: list[str] | None = None,
    deployed_overrides: list[str] | None = None,
) -> State:
    """Put a version through the gate."""
    request = Request.of(locals())
    session = Session(plan_settings(request))
    candidate = find_version(session.registry, str(version))
    name_flow_run(f"promote {candidate}")
    decision = gate(session, candidate, force, reason)
    announce(session, None, f"The gate's outcome: {decision.outcome}.", decision.version, decision)
    return final_state(decision, decision)
