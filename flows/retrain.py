"""`retrain`: the scheduled flow. It trains only when data or settings are new, and releases only through the gate."""

import json
import logging
from functools import partial
from itertools import compress

from prefect.client.schemas.objects import State
from prefect.states import Completed

from glve_cedt.components.data.ingest import describe_changes
from glve_cedt.components.data.manifest import read_manifest
from glve_cedt.components.data.records import Manifest
from glve_cedt.components.release.audited import Audited, studies_to_adapt_again
from glve_cedt.components.release.lineage import ADAPTED, Lineage
from glve_cedt.components.release.references import current_aliases
from glve_cedt.components.release.seen import Seen, manifest_at
from glve_cedt.flows.adapt import adapt_to_site, finding_settings, with_page
from glve_cedt.flows.costing.estimate import within_hours
from glve_cedt.flows.runtime.plan import check_machine, check_releasable, for_sources, plan_settings
from glve_cedt.flows.runtime.request import PASS_STUDIES, Request
from glve_cedt.flows.runtime.session import Data, Session
from glve_cedt.flows.runtime.supervision import pipeline_flow, task
from glve_cedt.flows.tasks.data import for_training, ingest_sources, validate
from glve_cedt.flows.tasks.page import announce
from glve_cedt.flows.tasks.pretraining import (
    image_sides,
    is_pretrained,
    knowing_the_parent,
    pretrains,
    registered_extractor,
)
from glve_cedt.flows.tasks.release import final_state
from glve_cedt.flows.train import fit_and_score, release
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.registry import MODEL, Version
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.storage.files import digest
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import exclusive

UNCHANGED = "These data and settings have been through the gate already: nothing to train."

log = logging.getLogger(__name__)


@pipeline_flow("retrain")
def retrain(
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
    seeds: list[int] | int | str | None = None,
    config: str | None = None,
    overrides: list[str] | None = None,
    hours: float | None = None,
    deployed_overrides: list[str] | None = None,
) -> State:
    """Train on the sources if they or the settings have changed, and promote the result if it passes the gate."""
    request = Request.of(locals())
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
        ingested = keeping_back_for_the_gate(session, ingest_sources(session, request.sources.each(), sides))
        extractor = registered_extractor(session, ingested) if pretrains(settings, ingested) else None
        if not extractor:
            session = session.with_settings(for_sources(request, settings))
        session, ingested = for_training(session, ingested)
        inputs = session.inputs(ingested)  # before an alias in reader.backbone is resolved, which each release moves
        inputs = digest(inputs, request.hours) if request.hours else inputs
        if session.tracker.newest(session.experiment, gate="decided", inputs=inputs):
            log.info(UNCHANGED)
            announce(session, None, UNCHANGED)
            return Completed(name="Skipped", message=UNCHANGED)
        earlier = last_training(session, ingested)
        session, ingested = knowing_the_parent(session, ingested)
        session = within_hours(session, ingested, request.hours, extractor)
        with session.run("retrain", ingested) as run:
            run.tag(inputs=inputs)
            validate(session, run, ingested)
            report_changes(session, run, ingested, earlier)
            fitted = fit_and_score(session, run, ingested, extractor)
            adapt = partial(adapted_like_the_champion, session, run, request)
            decision = release(session, run, ingested, fitted, promote=True, prepare=adapt).decision
    return final_state(decision, decision)


def keeping_back_for_the_gate(session: Session, data: Data) -> Data:
    """The gate judges on the champion's studies too, so their patients stay out of training."""
    champion = _champion(session, session.registered_name(MODEL, data))
    studies = data.to_learn_from(with_labels=True)
    released_on = Seen.of(session.registry, champion).released_on if champion else Seen()
    patients = {study.person for study in compress(studies, released_on.among(studies, session.workspace))}
    return data.keeping_back(session.settings.gate.reserve, patients)


def adapted_like_the_champion(session: Session, run: Run, request: Request, trained: Version) -> Version:
    """If the champion is adapted, the new version adapted on the same studies. Otherwise, that version itself."""
    version = _champion(session, trained.name)
    if not (version and Lineage.of(version).origin == ADAPTED and Lineage.of(trained).has_reader):
        return trained
    champion, parent = (Audited.of(session.registry, model) for model in (version, trained))
    site = studies_to_adapt_again(champion.seen, parent.seen, session.workspace)
    if not site:
        log.info("%s has learned from the site that %s is adapted to, so it is not adapted.", trained, version)
        return trained
    log.info("%s is adapted to a site, so %s is adapted to it too.", version, trained)
    group = champion.seen.own.groups[0]
    data = Data(group.sources, (manifest_at(group.manifest, session.workspace),), None, ())
    findings = finding_settings(champion, request, session.settings.findings)
    with run.child("adaptation") as child:
        outcome = adapt_to_site(session, child, data, parent, trained, site, findings)
        return with_page(session, child, data, outcome).version


def _champion(session: Session, name: str) -> Version | None:
    number = current_aliases(session.registry, name).get("champion")
    return session.registry.version(name, number) if number else None


def last_training(session: Session, data: Data) -> Run | None:
    """The newest run on this kind of data that reached the gate or, without one, the newest that trained."""
    kind = "synthetic" if data.synthetic else "real"
    decided = session.tracker.newest(session.experiment, gate="decided", data=kind)
    return decided or session.tracker.newest(session.experiment, flow="train", data=kind)


@task(name="report changes")
def report_changes(session: Session, run: Run, data: Data, earlier: Run | None) -> None:
    """Of the studies with reports or, without any, of each labelled data set."""
    tags = earlier.tags if earlier else {}
    if data.with_reports:
        manifests, before = [data.with_reports], [tags.get("manifest")]
    else:
        manifests, before = list(data.with_labels), json.loads(tags.get("label_manifests", "[]"))
    for number, manifest in enumerate(manifests):
        old = _manifest_at(before[number], session) if number < len(before) else None
        changes = describe_changes(old, manifest, session.workspace)
        log.info(changes.text())
        run.log_json(f"changes-{number + 1}.json" if number else "changes.json", changes.to_json())


def _manifest_at(address: str | None, session: Session) -> Manifest | None:
    try:
        return read_manifest(local_copy(address, session.workspace)) if address else None
    except InputError as error:
        log.warning("The last training's manifest can't be read, so all studies count as new: %s", error)
        return None
