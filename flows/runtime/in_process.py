"""Running a flow in this process, for the command line."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module

from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.mlflow.tracking import without_password
from glve_cedt.infra.servers import announcement, prefect_server
from glve_cedt.infra.storage.workspace import Workspace

log = logging.getLogger(__name__)


def _point_prefect_at(url: str) -> None:
    """Call this before importing Prefect, which reads its settings on import."""
    os.environ.setdefault("PREFECT_HOME", str(Workspace.current().prefect))
    os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_ENABLED", "false")
    os.environ.setdefault("PREFECT_FLOWS_HEARTBEAT_FREQUENCY", "30")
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
    """Use the team's server or that of `glve up`, or else start one and import the modules `needed` meanwhile."""

    def prepare(url: str) -> None:
        _point_prefect_at(url)
        for module in needed:
            import_module(module)

    workspace = Workspace.current()
    with ExitStack() as stack:
        url = os.environ.get("PREFECT_API_URL") or announcement(workspace, "prefect")
        if not url:
            log.info("Starting the workspace's Prefect server")
            server = stack.enter_context(prefect_server(workspace, 0, ui=False, meanwhile=prepare))
            url = f"{server.url}/api"
        stack.enter_context(prefect_client(url))
        from glve_cedt.flows.runtime.supervision import wait_for_task_records

        stack.callback(wait_for_task_records)
        yield
