"""What passes between a flow and its Dask workers while they train: their progress, and the call to stop."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from distributed import Client, Worker, WorkerPlugin, get_worker
from prefect.runtime import flow_run

from glve_cedt.flows.runtime.status import Status
from glve_cedt.infra.stopping import delay_sigterm, save_all, saving_on_sigterm


class CheckpointOnSigterm(WorkerPlugin):
    """Tasks run in a thread of their own, which can't set a signal's handler."""

    idempotent = True
    name = "glve-checkpoint-on-sigterm"

    def setup(self, worker: Worker) -> None:
        if threading.current_thread() is threading.main_thread():
            delay_sigterm()


@contextmanager
def linked(client: Client, status: Status) -> Iterator[None]:
    """In the flow: its status follows the workers, and a SIGTERM makes them write checkpoints."""
    client.register_plugin(CheckpointOnSigterm())
    client.subscribe_topic(_topic(), lambda event: status.note(event[1]))
    with saving_on_sigterm(partial(client.run, save_all, on_error="ignore")):
        yield


def forwarding_status() -> Status:
    """On a worker."""
    return Status(forward=partial(get_worker().log_event, _topic()))


def _topic() -> str:
    return f"glve-status-{flow_run.id}"
