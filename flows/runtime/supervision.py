"""Prefect's flows and tasks, as the pipeline uses them.

Every flow sends its log and its status out, closes the runs of killed flows, and words its errors for Prefect's form.
"""

import inspect
import logging
import re
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from datetime import UTC, datetime
from functools import wraps
from typing import Any, ParamSpec, TypeVar
from uuid import UUID

from httpx import HTTPError
from prefect import Flow, Task, flow, get_client
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.client.schemas.objects import FlowRun, TaskRun
from prefect.client.schemas.sorting import TaskRunSort
from prefect.events.worker import EventsWorker
from prefect.exceptions import FailedRun, ObjectNotFound
from prefect.logging.handlers import APILogHandler, APILogWorker
from prefect.runtime import deployment, flow_run, task_run
from prefect.states import Crashed, Failed
from prefect.utilities.annotations import opaque

from glve_cedt.flows.runtime.request import DESCRIPTIONS
from glve_cedt.flows.runtime.status import Status, status_file, status_text
from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.privacy import private_log
from glve_cedt.infra.progress import doing
from glve_cedt.infra.storage.files import write_json
from glve_cedt.infra.storage.workspace import Workspace, abandoned, under_way

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

KILLED = "Its process was killed. The same command goes on from the last checkpoint."
RECORDING_SECONDS = 15
STARTED_HERE: list[UUID] = []  # the flow runs that this process has started, and not yet waited for
STATUSES: dict[str, Status] = {}  # of the flow runs that are under way in this process
SECONDS_BETWEEN_STATUSES = 2
OPTION = re.compile(r"(?<![\w-])--([a-z][a-z0-9-]*)")
PARAMETER_OF = {
    "set": "overrides",
    "column": "columns",
    "try": "tries",
    "tag": "tags",
    "no-input-check": "input_check=false",
}

package_log = logging.getLogger("glve_cedt")


class FlowLog(APILogHandler):
    def emit(self, record: logging.LogRecord) -> None:
        if flow_run.id and record.name != private_log.name:  # worker threads are outside the flow
            super().emit(record)


def pipeline_flow(name: str, **described: str) -> Callable[[Callable[..., Any]], Flow[..., Any]]:
    """Make a function a supervised flow. `described` has the words for its parameters that DESCRIPTIONS lacks."""

    def decorate(function: Callable[..., Any]) -> Flow[..., Any]:
        parameters = list(inspect.signature(function).parameters)

        @wraps(function)
        def supervised(*arguments: Any, **named: Any) -> Any:
            try:
                with _supervision():
                    return function(*arguments, **named)
            except GlveError as error:
                if not deployment.id:  # a caller in Python gets the error itself
                    raise
                return Failed(message=in_terms_of(parameters, str(error)))  # which has no traceback

        lines = [f"    {parameter}: {(DESCRIPTIONS | described)[parameter]}" for parameter in parameters]
        supervised.__doc__ = "\n".join([name, "", "Args:", *lines])  # Prefect reads the descriptions from here
        return flow(name=name, description=inspect.getdoc(function), flow_run_name=_first_name)(supervised)

    return decorate


def in_terms_of(parameters: Collection[str], message: str) -> str:
    """A message that names options, with the form's parameters in their place."""

    def renamed(option: re.Match[str]) -> str:
        parameter = PARAMETER_OF.get(option[1], option[1].replace("-", "_"))
        return f"`{parameter}`" if parameter.partition("=")[0] in parameters else option[0]

    return OPTION.sub(renamed, message)


def _first_name() -> str:
    """Until the run knows its data and settings, and is named for those."""
    return f"{flow_run.flow_name} at {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"


def _is_no_repeat(record: logging.LogRecord) -> bool:
    """The failed task, and the engine at its exit, would each log the message again, with a traceback."""
    if record.exc_info and isinstance(record.exc_info[1], FailedRun):
        return False
    return record.levelno < logging.ERROR or InputError.__name__ not in record.getMessage()


@contextmanager
def _supervision() -> Iterator[None]:
    if deployment.id:
        for logger in ("prefect.task_runs", "prefect.flow_runs"):
            logging.getLogger(logger).addFilter(_is_no_repeat)
    workspace = Workspace.current()
    close_abandoned_flow_runs(workspace)
    STARTED_HERE.append(UUID(flow_run.id))
    handler = FlowLog()
    package_log.setLevel(logging.INFO)
    package_log.addHandler(handler)
    with under_way(workspace, "prefect", str(flow_run.id)) as marker, doing(f"The flow {flow_run.flow_name}"):
        try:
            with _published_status(workspace):
                yield
        finally:
            package_log.removeHandler(handler)
            marker.unlink()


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
        for run in task_runs(client, [flow_run_id or UUID(flow_run.id)]):
            if not _has_ended(run):
                client.set_task_run_state(run.id, Crashed(message=KILLED), force=True)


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


class PipelineTask(Task[Parameters, Result]):
    def __call__(self, *arguments: Parameters.args, **named: Parameters.kwargs) -> Result:  # type: ignore[override]
        """Outside a flow, and inside another task such as a worker's, it is a plain call."""
        if task_run.id or not flow_run.id:
            return self.fn(*arguments, **named)
        # Prefect would search every study and prediction in the arguments for futures, which takes seconds.
        call: Callable[..., Result] = super().__call__
        return call(*map(opaque, arguments), **{name: opaque(value) for name, value in named.items()})


def task(**names: Any) -> Callable[[Callable[Parameters, Result]], PipelineTask[Parameters, Result]]:
    """It takes Prefect's `name` and `task_run_name`. Prefect stores no result, since steps do."""
    return lambda function: PipelineTask(function, persist_result=False, **names)
