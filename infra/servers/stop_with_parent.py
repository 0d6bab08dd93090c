"""Runs the command in its arguments until stdin has input or closes, and then stops it and all its child processes.

The system closes the pipe however the parent ends, so no server outlives even a `kill -9`.
"""

import os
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

    def watch_stdin() -> None:
        os.read(0, 1)
        stop.set()

    threading.Thread(target=watch_stdin, daemon=True).start()
    while process.poll() is None and not stop.wait(0.2):
        pass
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
        os.killpg(process.pid, signal.SIGKILL)
    sys.exit(process.wait())


if __name__ == "__main__":
    main()
