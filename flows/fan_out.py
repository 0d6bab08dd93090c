"""Handing seeds to Dask workers.

A worker only finishes a seed's `train` and `generate` steps. The flow then goes through the seeds in order, as it does
without workers, and finds those steps done. So versions get the same numbers either way.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture

from glve_cedt.components.data.ingest import ingest
from glve_cedt.components.data.records import Manifest
from glve_cedt.flows.extractor_tasks import Extractor
from glve_cedt.flows.model_tasks import train
from glve_cedt.flows.plan import Sources
from glve_cedt.flows.scoring_tasks import generate
from glve_cedt.flows.session import Data, Session
from glve_cedt.flows.supervision import close_task_runs, worker_log
from glve_cedt.infra.config.settings import Settings
from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.mlflow.registry import Version
from glve_cedt.infra.mlflow.tracking import Run

if TYPE_CHECKING:
    from prefect_dask import DaskTaskRunner

DELEGATED = ("train", "generate")
GOES_ON = "The same command goes on from the last checkpoints."
ONE_AT_A_TIME = threading.Lock()  # a process has one random state, and one GPU

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Order:
    """All that a worker on another machine needs to know."""

    settings: Settings
    seed: int
    sources: Sources
    fingerprint: str
    extractor: Version | None
    labelled: Manifest | None  # not opened: it only says whether it is synthetic
    parent_run: str
    code: str
    fresh: list[str]
    threads: int | None

    def carry_out(self) -> None:
        with ONE_AT_A_TIME, worker_log(self.settings.variant):
            torch.set_num_threads(self.threads or torch.get_num_threads())
            session = Session(self.settings, self.fresh)
            if session.code != self.code:
                raise GlveError("A Dask worker has another version of glve-cedt than the flow. Install the same one.")
            if not (parent := session.tracker.get(self.parent_run)):
                raise GlveError("A Dask worker can't see the flow's MLflow run. Give it the same MLFLOW_TRACKING_URI.")
            studies = ingest(*self.sources.reports, session.workspace, self.sources.split)
            if studies.fingerprint != self.fingerprint:
                raise GlveError(f"A Dask worker finds other data in {self.sources.reports[1]} than the flow did.")
            data = Data(self.sources, studies, self.labelled)
            extractor = Extractor(session.registry.download(self.extractor), self.extractor) if self.extractor else None
            with parent.child(f"seed {self.seed}") as run:
                model, _ = train.fn(session, run, data, extractor, self.seed)
                for split in session.splits:
                    generate.fn(session, run, studies, model, split)


@task(name="work on a seed", task_run_name="{order.settings.variant}, seed {order.seed}", cache_policy=NO_CACHE)
def work(order: Order) -> None:
    order.carry_out()


class Workers:
    """Without a runner, it leaves all work to the flow."""

    def __init__(self, runner: "DaskTaskRunner | None" = None) -> None:
        self.runner = runner
        self.pending: dict[tuple[str, int], PrefectFuture[None]] = {}

    def submit(self, session: Session, parent: Run, data: Data, extractor: Extractor | None) -> None:
        if not self.runner:
            return
        settings, cluster = session.settings, session.settings.cluster
        evaluate = settings.evaluate.model_copy(update={"lexicon": None})  # a file that only the flow needs
        shared_out = None if cluster.scheduler else max(1, torch.get_num_threads() // cluster.workers)
        for seed in settings.seeds:
            order = Order(
                settings=settings.model_copy(update={"evaluate": evaluate}),
                seed=seed,
                sources=data.sources,
                fingerprint=data.reports.fingerprint,
                extractor=extractor.version if extractor else None,
                labelled=data.labelled,
                parent_run=parent.id,
                code=session.code,
                fresh=[kind for kind in session.steps.fresh if kind in DELEGATED],
                threads=cluster.threads or shared_out,
            )
            self.pending[parent.id, seed] = self.runner.submit(work, {"order": order})

    def wait_for(self, parent: Run, seed: int) -> None:
        if not self.runner:
            return
        from distributed import KilledWorker
        from distributed.client import FutureCancelledError

        try:
            self.pending[parent.id, seed].result()
        except KilledWorker as error:
            raise GlveError(f"Seed {seed}'s workers kept dying, perhaps short of memory. {GOES_ON}") from error
        except FutureCancelledError as error:
            raise GlveError(f"The Dask scheduler went away. {GOES_ON}") from error


@contextmanager
def fan_out(session: Session) -> Iterator[Workers]:
    cluster = session.settings.cluster
    if cluster.workers == 1 and not cluster.scheduler:
        yield Workers()
        return
    from glve_cedt.flows.cluster import task_runner

    log.info("Training on %s.", cluster.scheduler or f"{cluster.workers} local workers")
    session.steps.delegated = DELEGATED
    with ExitStack() as after_a_failure:
        after_a_failure.callback(session.tracker.close_abandoned_runs)
        after_a_failure.callback(close_task_runs)
        with task_runner(session.settings, session.workspace) as runner:
            yield Workers(runner)
        after_a_failure.pop_all()
