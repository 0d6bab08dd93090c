"""Putting the deployments of `prefect.yaml` on a Prefect server, and reporting how their runs end."""

import logging
import pkgutil
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from importlib.resources import files
from typing import Any
from uuid import UUID

import yaml
from httpx import HTTPError
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import ConcurrencyLimitConfig, FlowRun, StateType
from prefect.client.schemas.sorting import FlowRunSort
from prefect.events.actions import ChangeFlowRunState, RunDeployment
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.exceptions import ObjectNotFound, PrefectHTTPStatusError
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker
from pydantic import ValidationError

from glve_cedt import __version__
from glve_cedt.flows.runtime.request import Request
from glve_cedt.infra.errors import GlveError, InputError

TAG = "glve-cedt"
WATCHDOG = "glve-cedt: crash runs that have lost their heartbeat"
ON_DRIFT = "glve-cedt: retrain after drift"
RETRAIN = "retrain"
SILENCE = timedelta(minutes=10)
ENDED = FlowRunFilter.model_validate(
    {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}, "deployment_id": {"is_null_": False}}
)
NEWEST = 50
ERROR_PREFIX = re.compile(r"^Flow run encountered an exception: (InputError: |GlveError: |TrackingError: )?")

log = logging.getLogger(__name__)


def apply_deployments(pool: str, defaults: Request, cron: str | None = None) -> list[str]:
    """Apply the deployments and return their names. Each flow's parameters get their defaults from `defaults`."""
    specifications = yaml.safe_load(files("glve_cedt.flows").joinpath("prefect.yaml").read_bytes())["deployments"]
    deployments = [_deployment(specification, pool, defaults, cron) for specification in specifications]
    try:
        with get_client(sync_client=True) as client:
            _ensure_pool(client, pool)
            ids = {deployment.flow_name: deployment.apply() for deployment in deployments}
            for automation in (_watchdog(), _response_to_drift(ids[RETRAIN])):
                if not client.read_automations_by_name(automation.name):  # a user's changes to one are kept
                    client.create_automation(automation)
    except PrefectHTTPStatusError as error:
        answer = error.response
        advice = " Check PREFECT_API_AUTH_STRING or PREFECT_API_KEY." if answer.status_code == 401 else ""
        raise GlveError(f"The Prefect server refused the deployments: {answer.text[:300]}.{advice}") from error
    return [f"{deployment.flow_name}/{deployment.name}" for deployment in deployments]


def _deployment(specification: Mapping[str, Any], pool: str, defaults: Request, cron: str | None) -> Any:
    flow = pkgutil.resolve_name(specification["entrypoint"])
    limit = specification.get("concurrency_limit")
    cron = cron if flow.name == RETRAIN else None
    default_schedules = specification.get("schedules", ())
    try:
        schedules = [Cron(cron or schedule["cron"], timezone=schedule["timezone"]) for schedule in default_schedules]
    except ValueError:
        raise InputError(f"--cron {cron} is not a cron expression. Write five fields, such as '0 2 * * 1'.") from None
    return flow.to_deployment(
        specification["name"],
        work_pool_name=pool,
        parameters={name: value for name, value in defaults.arguments_for(flow.fn).items() if value},
        schedules=schedules,
        concurrency_limit=ConcurrencyLimitConfig(**limit) if limit else None,
        tags=specification["tags"],
        version=__version__,
        job_variables=specification["work_pool"]["job_variables"],
        entrypoint_type=EntrypointType.MODULE_PATH,
    )


def _ensure_pool(client: SyncPrefectClient, name: str) -> None:
    template = ProcessWorker.get_default_base_job_template()
    try:
        pool = WorkPoolCreate(name=name, type="process", base_job_template=template)
    except ValidationError:
        raise InputError(f"--pool '{name}' is not a work pool's name. Give one without / % & < or >.") from None
    try:
        client.read_work_pool(name)
    except ObjectNotFound:
        client.create_work_pool(pool)
        log.info("Created the process work pool %s.", name)


def _watchdog() -> AutomationCore:
    """Have the server mark a silent run as crashed. If a worker's machine dies, nothing else is left to do that."""
    trigger = EventTrigger(
        after={"prefect.flow-run.heartbeat"},
        expect={"prefect.flow-run.*"},
        match={"prefect.resource.id": "prefect.flow-run.*"},
        match_related={"prefect.resource.role": "tag", "prefect.resource.id": f"prefect.tag.{TAG}"},
        for_each={"prefect.resource.id"},
        posture=Posture.Proactive,
        threshold=1,
        within=SILENCE,
    )
    message = "No heartbeat came from this run's process."
    # Not forced, so that a run which has ended meanwhile keeps its state.
    action = ChangeFlowRunState(name="Crashed", state=StateType.CRASHED, message=message, force=False)
    return AutomationCore(name=WATCHDOG, trigger=trigger, actions=[action])


def _response_to_drift(retraining: UUID) -> AutomationCore:
    """It is off until a user turns it on. What it trains still faces the gate."""
    trigger = EventTrigger(
        expect={"prefect.flow-run.Drifted"},
        match_related={"prefect.resource.role": "tag", "prefect.resource.id": f"prefect.tag.{TAG}"},
        for_each={"prefect.resource.id"},
    )
    action = RunDeployment(source="selected", deployment_id=retraining, parameters=None, job_variables=None)
    return AutomationCore(name=ON_DRIFT, enabled=False, trigger=trigger, actions=[action])


class RunWatcher:
    """Tells the terminal of `glve up` how each deployment's run has ended. The worker's own log goes to a file."""

    def __init__(self, ui: str) -> None:
        self.ui = ui
        self.client = get_client(sync_client=True)
        self.seen = {run.state_id for run in self._ended()}

    def log_ended_runs(self) -> None:
        with suppress(HTTPError):  # a busy server is asked again at the next call
            for run in reversed(self._ended()):
                if run.state and run.state_id not in self.seen:
                    flow = self.client.read_flow(run.flow_id).name
                    link = f"{self.ui}/runs/flow-run/{run.id}"
                    reason = ERROR_PREFIX.sub("", run.state.message or "")
                    log.info("%s (%s) ended as %s. %s", flow, link, run.state.name, reason)
                    self.seen.add(run.state_id)

    def _ended(self) -> list[FlowRun]:
        sort = FlowRunSort.EXPECTED_START_TIME_DESC
        return self.client.read_flow_runs(flow_run_filter=ENDED, sort=sort, limit=NEWEST)
