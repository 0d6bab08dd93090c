"""Handing seeds to Dask workers.

A worker only finishes the steps that train a seed's writer and generate its reports. The flow then goes through the
seeds in order, as it does without workers, and finds those steps done. So versions get the same numbers either way.
"""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import starmap
from typing import TYPE_CHECKING

import torch
from prefect import task

from glve_cedt.components.data.ingestion.ingest import with_local_images
from glve_cedt.components.data.manifest import read_manifest, read_studies, write_manifest
from glve_cedt.components.data.records import Manifest
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.runtime.supervision import worker_log
from glve_cedt.flows.runtime.workers import DELEGATED_STEPS, when_done
from glve_cedt.flows.tasks.pretraining import Extractor, from_registry
from glve_cedt.flows.tasks.reader import CalibratedReader
from glve_cedt.flows.tasks.writer import generate, train_writer
from glve_cedt.infra.config.settings import Settings
from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.steps.provenance import CodeVersion
from glve_cedt.infra.storage.s3 import local_copy

if TYPE_CHECKING:
    from prefect_dask import DaskTaskRunner

ONE_AT_A_TIME = threading.Lock()  # a process has one random state, and one GPU


@dataclass(frozen=True)
class SeedJob:
    """All that a worker on another machine needs to know. Its paths are the flow's: the worker finds its own copies."""

    settings: Settings
    seed: int
    data: Data
    extractor: Extractor | None
    reader: CalibratedReader | None
    parent_run: str
    code: CodeVersion
    fresh: list[str]
    threads: int | None
    prefix: str | None

    def run(self) -> None:
        with ONE_AT_A_TIME, worker_log(self.settings.variant):
            torch.set_num_threads(self.threads or torch.get_num_threads())
            session = Session(self.settings, self.fresh, self.prefix)
            if difference := session.code.difference_from(self.code):
                raise GlveError(f"A Dask worker has {difference} than the flow. Install the same on both.")
            parent = session.tracker.get(self.parent_run)
            if not parent:
                raise GlveError("A Dask worker can't see the flow's MLflow run. Give it the same MLFLOW_TRACKING_URI.")
            data = replace(self.data, with_reports=self._local_manifest(session, parent))
            extractor = _local_extractor(session, self.extractor) if self.extractor else None
            reader = replace(self.reader, stored=session.steps.local_copy(self.reader.stored)) if self.reader else None
            with parent.seed(self.seed) as run:
                model, _ = train_writer.fn(session, run, data, extractor, reader, self.seed)
                for split in session.splits:
                    generate.fn(session, run, data, model, split)

    def _local_manifest(self, session: Session, parent: Run) -> Manifest:
        """The flow's manifest of studies with reports, pointing at this machine's copies of the images."""
        shared = read_manifest(local_copy(parent.tags["manifest"], session.workspace))
        studies = with_local_images(read_studies(shared), self.data.report_sources, session.workspace)
        return write_manifest(shared.dataset, studies, (), session.workspace, shared.published_split, shared.synthetic)


def _local_extractor(session: Session, extractor: Extractor) -> Extractor:
    if extractor.version:
        return from_registry(session, extractor.version)
    return Extractor(session.steps.local_copy(extractor.weights))


# Dask pickles a task by value, which a lock doesn't allow. So the work is in SeedJob, which is pickled by name.
@task(name="work on a seed", task_run_name="{job.settings.variant}, seed {job.seed}", persist_result=False)
def work(job: SeedJob) -> None:
    job.run()


def submit_seeds(
    workers: "DaskTaskRunner | None",
    session: Session,
    parent: Run,
    data: Data,
    extractor: Extractor | None,
    reader: CalibratedReader | None,
) -> Iterator[int]:
    """Give any workers all the seeds now. The iterator gives the seeds in order, each when its worker is done."""
    settings, cluster = session.settings, session.settings.cluster
    if not workers:
        return iter(settings.seeds)
    evaluate = settings.evaluate.model_copy(update={"lexicon": None})  # a file that only the flow needs
    share_of_cores = None if cluster.scheduler else max(1, torch.get_num_threads() // cluster.workers)
    submitted = {}
    for seed in settings.seeds:
        job = SeedJob(
            settings=settings.model_copy(update={"evaluate": evaluate}),
            seed=seed,
            data=data,
            extractor=Extractor(extractor.weights, extractor.version) if extractor else None,
            reader=reader,
            parent_run=parent.id,
            code=session.code,
            fresh=[kind for kind in session.steps.fresh if kind in DELEGATED_STEPS],
            threads=cluster.threads or share_of_cores,
            prefix=session.prefix,
        )
        submitted[seed] = workers.submit(work, {"job": job})
    return starmap(when_done, submitted.items())
