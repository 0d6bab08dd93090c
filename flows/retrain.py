"""`retrain`: the scheduled flow. It trains only on news, and releases only through the gate."""

import logging

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Completed

from glve_cedt.components.data.changes import describe_changes
from glve_cedt.components.data.manifest import read_manifest
from glve_cedt.flows.data_tasks import ingest_sources, validate
from glve_cedt.flows.extractor_tasks import pretrain, registered_extractor
from glve_cedt.flows.pipeline import final_state, gate, train_seeds
from glve_cedt.flows.plan import Seeds, Sources, check_releasable, needs_chestxray14, plan_settings
from glve_cedt.flows.session import Data, Session
from glve_cedt.flows.supervision import supervised
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.storage.locks import exclusive
from glve_cedt.infra.storage.s3 import local_copy

log = logging.getLogger(__name__)


@flow(name="retrain")
def retrain(
    iu_xray: str | None = None,
    chestxray14: str | None = None,
    studies: str | None = None,
    split: str | None = None,
    chestxray14_split: str | None = None,
    preset: str | None = None,
    seeds: Seeds = None,
    config: str | None = None,
    overrides: list[str] | None = None,
) -> State:
    """Train on the sources if they or the settings have changed, and promote the result if it passes the gate."""
    with supervised():
        if not iu_xray and not studies:
            raise InputError(
                "Retraining has no sources, and never trains on the demo data. "
                "Pass --iu-xray SRC or --studies TABLE to `glve up` or `glve deploy`."
            )
        sources = Sources(iu_xray, chestxray14, studies, split, chestxray14_split)
        settings = plan_settings(sources, preset, None, seeds, config, overrides)
        check_releasable(settings)
        session = Session(settings)
        with exclusive(session.workspace, "retrain"):  # between workers, the deployment's concurrency limit does this
            data = ingest_sources(session, sources)
            kind = "synthetic" if data.synthetic else "real"
            if session.tracker.newest(session.experiment, gate="decided", inputs=session.inputs(data)):
                log.info(unchanged := "These data and settings have been through the gate already: nothing to train.")
                return Completed(name="Skipped", message=unchanged)
            earlier = session.tracker.newest(session.experiment, gate="decided", data=kind)
            earlier = earlier or session.tracker.newest(session.experiment, flow="train", data=kind)
            with session.run("retrain", data) as run:
                validate(session, run, data)
                report_changes(session, run, data, earlier)
                extractor = registered_extractor(session, data) if settings.extractor.pretrained else None
                if settings.extractor.pretrained and not extractor:
                    if not data.labelled:
                        raise needs_chestxray14(settings)
                    extractor = pretrain(session, run, data)
                decision = gate(session, train_seeds(session, run, data, extractor).best.version)
                run.log_json("decision.json", decision.to_json())
                run.tag(gate="decided")
        return final_state(decision, decision)


@task(name="report changes", cache_policy=NO_CACHE)
def report_changes(session: Session, run: Run, data: Data, earlier: Run | None) -> None:
    old = None
    if earlier and "manifest" in earlier.tags:
        try:
            old = read_manifest(local_copy(earlier.tags["manifest"], session.workspace))
        except InputError as error:
            log.warning("The last training's manifest can't be read, so all studies count as new: %s", error)
    changes = describe_changes(old, data.reports, session.workspace)
    log.info(changes.text())
    run.log_json("changes.json", changes.to_json())
