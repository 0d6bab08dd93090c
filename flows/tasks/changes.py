"""What is new in the data since the last training."""

import logging

from prefect import task
from prefect.cache_policies import NO_CACHE

from glve_cedt.components.data.changes import describe_changes
from glve_cedt.components.data.manifest import read_manifest
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.storage.s3 import local_copy

log = logging.getLogger(__name__)


def last_training(session: Session, data: Data) -> Run | None:
    """The newest run on this kind of data that reached the gate or, without one, the newest that trained."""
    kind = "synthetic" if data.synthetic else "real"
    decided = session.tracker.newest(session.experiment, gate="decided", data=kind)
    return decided or session.tracker.newest(session.experiment, flow="train", data=kind)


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
