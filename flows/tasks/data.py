"""From sources to validated manifests."""

import logging
from dataclasses import asdict

from prefect import task
from prefect.cache_policies import NO_CACHE

from glve_cedt.components.data.datasets.demo import write_demo_data
from glve_cedt.components.data.ingest import ingest
from glve_cedt.components.data.manifest import excluded_path
from glve_cedt.components.data.records import Manifest
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.request import Sources
from glve_cedt.flows.runtime.session import Session
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.storage.locks import exclusive

DEMO_STUDIES = 400
DEMO_LABELLED_IMAGES = 600

log = logging.getLogger(__name__)


def given_or_demo(session: Session, sources: Sources) -> Sources:
    if sources:
        log.info("Using the sources that were given: %s.", sources)
        return sources
    log.info("No sources were given: using the synthetic demo data.")
    return draw_demo_data(session)


def ingest_sources(session: Session, sources: Sources) -> Data:
    studies = labelled = None
    if sources.has_reports:
        studies = ingest_one(session, *sources.reports, sources.split)
    if sources.chestxray14:
        labelled = ingest_one(session, "chestxray14", sources.chestxray14, sources.chestxray14_split)
    return Data(sources.absolute(), studies, labelled)


@task(name="draw demo data", cache_policy=NO_CACHE)
def draw_demo_data(session: Session) -> Sources:
    with exclusive(session.workspace, "demo"):
        iu_xray, chestxray14 = write_demo_data(session.workspace.demo, DEMO_STUDIES, DEMO_LABELLED_IMAGES, seed=0)
    return Sources(str(iu_xray), str(chestxray14))


@task(name="ingest", task_run_name="ingest {dataset}", cache_policy=NO_CACHE)
def ingest_one(session: Session, dataset: str, source: str, split: str | None) -> Manifest:
    return ingest(dataset, source, session.workspace, split)


@task(cache_policy=NO_CACHE)
def validate(session: Session, run: Run, data: Data) -> None:
    from glve_cedt.components.data import validation

    for manifest in data.manifests:
        result = validation.validate(manifest, session.workspace)
        uri = session.steps.share(excluded_path(manifest.path), manifest.path)
        run.log_dataset(manifest.dataset, manifest.fingerprint, uri)
        run.log_json(f"manifest-{manifest.dataset}.json", asdict(manifest) | {"path": uri})
        run.log_json(f"validation-{manifest.dataset}.json", result.to_json())
        run.tag(**{f"validation_{manifest.dataset.replace('-', '_')}": "passed" if result.success else "failed"})
        if manifest is data.with_reports:
            run.tag(manifest=uri)
        result.raise_if_failed()
        log.info("The %s manifest passed its %d expectations.", manifest.dataset, len(result.checks))
