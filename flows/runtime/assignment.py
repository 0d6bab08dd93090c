"""What a flow tells a Dask worker, so that the worker can take the flow's place, on this machine or another.

A worker only finishes steps. The flow then asks for the same steps in order, as it does without workers, and finds
them done. So results and version numbers are the same either way.
"""

import json
import logging
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch

from glve_cedt.components.data.data_source import DataSource
from glve_cedt.components.data.ingestion.ingest import with_local_images
from glve_cedt.components.data.manifest import read_manifest, read_studies, write_manifest
from glve_cedt.components.data.records import Manifest
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.runtime.supervision import worker_log
from glve_cedt.flows.runtime.workers import Workers
from glve_cedt.infra.config.settings import Settings
from glve_cedt.infra.devices import device_name, training_device
from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.own_code import allow
from glve_cedt.infra.steps.provenance import CodeVersion, own_code_version
from glve_cedt.infra.storage.s3 import local_copy

ONE_AT_A_TIME = threading.Lock()  # a process has one random state, and one GPU

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Assignment:
    """Its paths are the flow's: the worker finds its own copies."""

    settings: Settings
    data: Data
    run_id: str
    code: CodeVersion
    own_code: str  # the version of a user's crop rule
    fresh: list[str]
    threads: int | None
    prefix: str | None

    @classmethod
    def of(cls, session: Session, run: Run, data: Data, workers: Workers, steps: Collection[str]) -> "Assignment":
        """`steps` are the kinds of step that the worker is to finish."""
        evaluate = session.settings.evaluate.model_copy(update={"lexicon": None})  # a file that only the flow needs
        settings = session.settings.model_copy(update={"evaluate": evaluate})
        fresh = [kind for kind in session.steps.fresh if kind in steps]
        return cls(
            settings,
            data,
            run.id,
            session.code,
            own_code_version(settings.extractor.crop),
            fresh,
            workers.threads,
            session.prefix,
        )

    @contextmanager
    def taken_up(self) -> Iterator[tuple[Session, Run]]:
        """On the worker: a session like the flow's, and the flow's MLflow run."""
        from glve_cedt.flows.runtime.worker_link import forwarding_status  # Dask is slow to import

        with ONE_AT_A_TIME, worker_log(self.settings.variant):
            torch.set_num_threads(self.threads or torch.get_num_threads())
            log.info("A worker's device is %s.", device_name(training_device(self.settings.device)))
            allow(*self.settings.own_code)
            session = Session(self.settings, self.fresh, self.prefix)
            session.status = forwarding_status()
            if difference := session.code.difference_from(self.code):
                raise GlveError(f"A Dask worker has {difference} than the flow. Install the same on both.")
            if own_code_version(self.settings.extractor.crop) != self.own_code:
                raise GlveError(
                    f"A Dask worker has another {self.settings.extractor.crop} than the flow. Copy it there."
                )
            run = session.tracker.get(self.run_id)
            if not run:
                raise GlveError("A Dask worker can't see the flow's MLflow run. Give it the same MLFLOW_TRACKING_URI.")
            yield session, run

    def local_data(self, session: Session, run: Run, with_labels: bool) -> Data:
        """The flow's data, pointing at this machine's copies of the images."""
        data = self.data
        if not self.settings.cluster.scheduler:
            return data
        if data.with_reports:
            data = replace(data, with_reports=_local_manifest(session, run.tags["manifest"], data.report_sources))
        addresses = json.loads(run.tags["label_manifests"]) if with_labels else []
        return replace(data, with_labels=tuple(_local_manifest(session, at, data.sources) for at in addresses))


def _local_manifest(session: Session, address: str, sources: Sequence[DataSource]) -> Manifest:
    shared = read_manifest(local_copy(address, session.workspace))
    studies = with_local_images(read_studies(shared), sources, session.workspace)
    return write_manifest(shared.dataset, studies, (), session.workspace, shared.published_split, shared.synthetic)
