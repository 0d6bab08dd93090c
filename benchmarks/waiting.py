"""A repeated `glve demo` against an empty Prefect flow, and the longest silence in the first demo's log."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import pairwise

from baseline.timing import seconds

DEMO = [sys.executable, "-m", "glve_cedt", "demo"]
EMPTY_FLOW = """
from glve_cedt.flows.runtime.in_process import prefect_running
with prefect_running():
    from prefect import flow
    flow(lambda: None, name="empty")()
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    EventsWorker.drain_all(), APILogWorker.drain_all()
"""


def main() -> None:
    moments = [time.monotonic()]
    with subprocess.Popen(DEMO, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as first:
        moments += [time.monotonic() for _ in first.stderr]
    moments.append(time.monotonic())
    silence = max(later - earlier for earlier, later in pairwise(moments))
    print(f"The first demo: {moments[-1] - moments[0]:.0f} s, and at most {silence:.0f} s without a line", flush=True)
    repeated, empty = (
        seconds(partial(subprocess.run, command, capture_output=True, check=True), repeats=3)
        for command in (DEMO, [sys.executable, "-c", EMPTY_FLOW])
    )
    print(
        f"Repeated: {repeated:.1f} s, {repeated - empty:.1f} s more than an empty flow and its server ({empty:.1f} s)"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["GLVE_HOME"] = home
        main()
