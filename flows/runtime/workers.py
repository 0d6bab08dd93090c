"""The Dask workers of a flow run, if it has any."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from prefect.futures import PrefectFuture

from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.runtime.supervision import close_task_runs
from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.progress import doing

if TYPE_CHECKING:
    from prefect_dask import DaskTaskRunner

DELEGATED_STEPS = ("train", "assemble", "generate")
HOW_TO_RESUME = "The same command goes on from the last checkpoints."

log = logging.getLogger(__name__)


@contextmanager
def dask_workers(session: Session) -> Iterator["DaskTaskRunner | None"]:
    """None where the settings leave all the work to the flow's own process."""
    cluster = session.settings.cluster
    if cluster.workers == 1 and not cluster.scheduler:
        yield None
        return
    from glve_cedt.flows.runtime.cluster import task_runner

    log.info("Training on %s.", cluster.scheduler or f"{cluster.workers} local workers")
    session.steps.delegated = DELEGATED_STEPS
    with ExitStack() as after_a_failure:
        after_a_failure.callback(session.tracker.close_abandoned_runs)
        after_a_failure.callback(close_task_runs)
        with task_runner(session.settings, session.workspace) as runner:
            yield runner
        after_a_failure.pop_all()


def when_done(seed: int, job: PrefectFuture[None]) -> int:
    """Wait for a seed's job, and return the seed."""
    from distributed import KilledWorker
    from distributed.client import FutureCancelledError

    try:
        with doing(f"The worker of seed {seed}"):
            job.result()
    except KilledWorker as error:
        raise GlveError(f"Seed {seed}'s workers kept dying, perhaps short of memory. {HOW_TO_RESUME}") from error
    except FutureCancelledError as error:
        raise GlveError(f"The Dask scheduler went away. {HOW_TO_RESUME}") from error
    return seed
