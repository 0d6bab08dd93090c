"""What is new in the data since the last training."""

import json
import logging

from prefect import task
from prefect.cache_policies import NO_CACHE

from glve_cedt.components.data.changes import describe_changes
from glve_cedt.components.data.manifest import read_manifest
from glve_cedt.components.data.records import Manifest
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
