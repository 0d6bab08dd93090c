"""Runs the command in its arguments until stdin has input or closes, and then stops it and all its child processes.

The system closes the pipe however the parent ends, so no server outlives even a `kill -9`.
"""

import os
import select
import signal
import subprocess
import sys
import threading
from contextlib import suppress

GRACE_SECONDS = 10


def main() -> None:
    process = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL, start_new_session=True)
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    while process.poll() is None and not stop.is_set():
        readable, _, _ = select.select([sys.stdin], [], [], 0.2)
        if readable:
            break
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
        os.killpg(process.pid, signal.SIGKILL)
    sys.exit(process.wait())


if __name__ == "__main__":
    main()
