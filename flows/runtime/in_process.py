"""Running a flow in this process, for the command line."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.mlflow.client import without_password
from glve_cedt.infra.servers.local import configure_prefect, prefect_api
from glve_cedt.infra.storage.workspace import Workspace

RECORDING_SECONDS = 15


def _point_prefect_at(url: str) -> None:
    configure_prefect(Workspace.current())
    # The command prints its own log and one message for an error. Tracebacks are in Prefect's UI.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ["PREFECT_API_URL"] = url


@contextmanager
def prefect_client(url: str) -> Iterator[None]:
    """Connect to the server at `url`. Import Prefect and the flows inside the block: it reads settings on import."""
    _point_prefect_at(url)
    from prefect import get_client
    from prefect.exceptions import PrefectHTTPStatusError

    with get_client(sync_client=True) as client:
        server = f"The Prefect server at {without_password(url)}"
        if error := client.api_healthcheck():
            raise GlveError(
                f"{server} doesn't answer ({type(error).__name__}). Start it, or unset PREFECT_API_URL to do without."
            )
        try:
            client.read_work_pools(limit=1)  # the health check needs no password
        except PrefectHTTPStatusError as refusal:
            raise GlveError(
                f"{server} refused us ({refusal.response.status_code}). "
                "Check PREFECT_API_AUTH_STRING or PREFECT_API_KEY."
            ) from refusal
    yield


@contextmanager
def prefect_running(*needed: str) -> Iterator[None]:
    """Find or start a Prefect server. The modules `needed` are imported while a new server starts, to save time."""

    def prepare(url: str) -> None:
        _point_prefect_at(url)
        for module in needed:
            import_module(module)

    with prefect_api(Workspace.current(), prepare) as url, prefect_client(url):
        try:
            yield
        finally:
            _wait_for_task_records()


def _wait_for_task_records() -> None:
    """Task states reach the server late, as events. Stopping it at once would leave the tasks Running for good."""
    from prefect import get_client
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    from glve_cedt.flows.runtime.supervision import STARTED_HERE, has_ended, task_runs

    if not STARTED_HERE:
        return
    EventsWorker.drain_all(timeout=RECORDING_SECONDS)
    APILogWorker.drain_all(timeout=RECORDING_SECONDS)
    deadline = time.monotonic() + RECORDING_SECONDS
    previous_count = None
    with get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            runs = task_runs(client, STARTED_HERE)
            if len(runs) == previous_count and all(has_ended(run) for run in runs):
                return
            previous_count = len(runs)
            time.sleep(1.2)
