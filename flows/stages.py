"""The pipeline's stages as flows of their own."""

from prefect import flow
from prefect.client.schemas.objects import State

from glve_cedt.components.data.records import Manifest
from glve_cedt.components.release.references import find_version
from glve_cedt.flows.runtime.plan import plan_settings
from glve_cedt.flows.runtime.request import SOURCES, Request, takes_request
from glve_cedt.flows.runtime.resources import check_machine
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.runtime.supervision import supervised
from glve_cedt.flows.tasks.data import given_or_demo, ingest_sources, validate
from glve_cedt.flows.tasks.pretraining import pretrain
from glve_cedt.flows.tasks.release import final_state, gate, register_extractor
from glve_cedt.infra.errors import InputError


@flow(name="ingest")
@supervised
@takes_request(*SOURCES, "config", "overrides")
def ingest(request: Request) -> list[Manifest]:
    """Write and validate a manifest for each source."""
    session = Session(plan_settings(request))
    data = ingest_sources(session, given_or_demo(session, request.sources))
    with session.run("ingest", data) as run:
        validate(session, run, data)
    return list(data.manifests)


@flow(name="pretrain-glve")
@supervised
@takes_request("chestxray14", "chestxray14_split", "preset", "config", "overrides", "fresh", "data")
def pretrain_glve(request: Request) -> str:
    """Pretrain GLVE on ChestX-ray14 and register it. Later training with the same settings reuses the work."""
    session = Session(plan_settings(request), request.fresh)
    check_machine(session.settings)
    sources = [source for source in given_or_demo(session, request.sources) if source.kind == "chestxray14"]
    if not sources:
        raise InputError("GLVE is pretrained on ChestX-ray14, which is not among the sources. Pass chestxray14=SRC.")
    data = ingest_sources(session, sources)
    with session.run("pretrain", data) as run:
        validate(session, run, data)
        return str(register_extractor(session, data, pretrain(session, run, data)))


@flow(name="promote")
@supervised
@takes_request("config", "overrides")
def promote(
    version: str | int = "candidate", force: bool = False, reason: str | None = None, *, request: Request
) -> State:
    """Put a version through the gate."""
    session = Session(plan_settings(request))
    decision = gate(session, find_version(session.registry, str(version)), force, reason)
    return final_state(decision, decision)
