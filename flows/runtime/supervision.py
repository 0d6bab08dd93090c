"""What every flow does around its work: send its log and its status out, and close the runs of killed flows."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import wraps
from typing import Any, TypeVar
from uuid import UUID

from httpx import HTTPError
from prefect import get_client
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.client.schemas.objects import FlowRun, TaskRun
from prefect.client.schemas.sorting import TaskRunSort
from prefect.events.worker import EventsWorker
from prefect.exceptions import ObjectNotFound
from prefect.logging.handlers import APILogHandler, APILogWorker
from prefect.runtime import flow_run
from prefect.states import Crashed

from glve_cedt.flows.runtime.status import Status, status_file, status_text
from glve_cedt.infra.privacy import private_log
from glve_cedt.infra.progress import doing
from glve_cedt.infra.storage.files import write_json
from glve_cedt.infra.storage.locks import abandoned, under_way
from glve_cedt.infra.storage.workspace import Workspace

Result = TypeVar("Result")

KILLED = "Its process was killed. The same command goes on from the last checkpoint."
RECORDING_SECONDS = 15
STARTED_HERE: list[UUID] = []  # the flow runs that this process has started, and not yet waited for
STATUSES: dict[str, Status] = {}  # of the flow runs that are under way in this process
SECONDS_BETWEEN_STATUSES = 2

package_log = logging.getLogger("glve_cedt")


class FlowLog(APILogHandler):
    def emit(self, record: logging.LogRecord) -> None:
        if flow_run.id and record.name != private_log.name:  # worker threads are outside the flow
            super().emit(record)


def supervised(function: Callable[..., Result]) -> Callable[..., Result]:
    """Decorate a flow's function. A `@contextmanager` decorator holds a generator, which Dask can't pickle."""

    @wraps(function)
    def under_supervision(*arguments: Any, **named: Any) -> Result:
        workspace = Workspace.current()
        close_abandoned_flow_runs(workspace)
        STARTED_HERE.append(UUID(flow_run.id))
        handler = FlowLog()
        package_log.setLevel(logging.INFO)
        package_log.addHandler(handler)
        with under_way(workspace, "prefect", str(flow_run.id)) as marker, doing(f"The flow {flow_run.flow_name}"):
            try:
                with _published_status(workspace):
                    return function(*arguments, **named)
            finally:
                package_log.removeHandler(handler)
                marker.unlink()

    return under_supervision


def flow_status() -> Status:
    """Outside a flow, a status that nobody reads."""
    return STATUSES.get(flow_run.id or "") or Status()


@contextmanager
def _published_status(workspace: Workspace) -> Iterator[None]:
    """A thread keeps the flow's status in a file, for `glve status`, and in a progress artifact."""
    id, ended = str(flow_run.id), threading.Event()
    status = STATUSES[id] = Status(str(flow_run.flow_name))
    artifact: Any = create_progress_artifact(0, key=f"{status.flow}-progress", description="Starting.")

    def publish() -> None:
        shown, started = None, time.monotonic()
        while True:
            document = status.to_json()
            with suppress(OSError, HTTPError):  # a full disk or an absent server is for the flow itself to report
                write_json(status_file(workspace, id), document)
                if (text := status_text(document)) != shown:
                    passed, left = time.monotonic() - started, document["seconds_left"]
                    update_progress_artifact(artifact, 0 if left is None else 100 * passed / (passed + left + 1), text)
                    shown = text
            if ended.wait(SECONDS_BETWEEN_STATUSES):
                return

    thread = threading.Thread(target=copy_context().run, args=[publish], daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(RECORDING_SECONDS)
        del STATUSES[id]
        status_file(workspace, id).unlink(missing_ok=True)
    update_progress_artifact(artifact, 100, "Finished.")


def name_flow_run(name: str) -> None:
    if flow_run.id:
        with get_client(sync_client=True) as client:
            client.set_flow_run_name(UUID(flow_run.id), name)


@contextmanager
def worker_log(variant: str) -> Iterator[None]:
    """Send a Dask worker's log to its stderr and to Prefect, with the variant on each line."""
    handlers = (logging.StreamHandler(), FlowLog())
    package_log.setLevel(logging.INFO)
    package_log.propagate = False
    for handler in handlers:
        handler.setFormatter(logging.Formatter(f"[{variant}] %(message)s"))
        package_log.addHandler(handler)
    try:
        yield
    finally:
        for handler in handlers:
            package_log.removeHandler(handler)


def _has_ended(run: FlowRun | TaskRun) -> bool:
    return run.state is not None and run.state.is_final()


def task_runs(client: SyncPrefectClient, flow_run_ids: list[UUID]) -> list[TaskRun]:
    """Return all the task runs of these flow runs. The server gives one page at a time."""
    owners = FlowRunFilter(id=FlowRunFilterId(any_=flow_run_ids))
    runs: list[TaskRun] = []
    while page := client.read_task_runs(flow_run_filter=owners, sort=TaskRunSort.ID_DESC, offset=len(runs)):
        runs += page
    return runs


def close_task_runs(flow_run_id: UUID | None = None) -> None:
    """Mark the unfinished task runs of a flow run, by default this one, as crashed."""
    with get_client(sync_client=True) as client:
        for task_run in task_runs(client, [flow_run_id or UUID(flow_run.id)]):
            if not _has_ended(task_run):
                client.set_task_run_state(task_run.id, Crashed(message=KILLED), force=True)


def close_abandoned_flow_runs(workspace: Workspace) -> None:
    for flow_run_id in map(UUID, abandoned(workspace, "prefect")):
        status_file(workspace, str(flow_run_id)).unlink(missing_ok=True)
        with get_client(sync_client=True) as client, suppress(ObjectNotFound):
            close_task_runs(flow_run_id)
            if not _has_ended(client.read_flow_run(flow_run_id)):
                client.set_flow_run_state(flow_run_id, Crashed(message=KILLED), force=True)


def wait_for_task_records() -> None:
    """Task states reach the server late, as events. Stopping it at once would leave the tasks Running for good."""
    if not STARTED_HERE:
        return
    EventsWorker.drain_all(timeout=RECORDING_SECONDS)
    APILogWorker.drain_all(timeout=RECORDING_SECONDS)
    deadline = time.monotonic() + RECORDING_SECONDS
    flow_runs, previous_count = list(STARTED_HERE), None
    STARTED_HERE.clear()
    with get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            runs = task_runs(client, flow_runs)
            if len(runs) == previous_count and all(map(_has_ended, runs)):
                return
            previous_count = len(runs)
            time.sleep(1.2)
