"""Telling the terminal of `glve up` how each deployment's run has ended. The worker's own log goes to a file."""

import logging
import re
from contextlib import suppress

from httpx import HTTPError
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort

ENDED = FlowRunFilter.model_validate(
    {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}, "deployment_id": {"is_null_": False}}
)
NEWEST = 50
ERROR_PREFIX = re.compile(r"^Flow run encountered an exception: (InputError: |GlveError: |TrackingError: )?")

log = logging.getLogger(__name__)


class RunWatcher:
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
