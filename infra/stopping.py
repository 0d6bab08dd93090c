"""How processes end: they save their work on SIGTERM, as before a cluster requeues a job, and stop with their parent.

As a script, it runs the command in its arguments until stdin has input or closes, and then stops it and all its child
processes. The system closes the pipe however the parent ends, so no server outlives even a `kill -9`.
"""

import logging
import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

GRACE_SECONDS = 10

log = logging.getLogger(__name__)
_savers: list[Callable[[], object]] = []


@contextmanager
def until_stopped() -> Iterator[None]:
    """For a server's loop: Ctrl-C and SIGTERM both end the block in order, and are no failure."""
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield


@contextmanager
def saving_on_sigterm(save: Callable[[], object]) -> Iterator[None]:
    """Inside the block, SIGTERM takes its usual course only after another thread has called `save`.

    Outside the main thread, that needs an earlier `delay_sigterm` in the main thread.
    """
    is_main = threading.current_thread() is threading.main_thread()
    restore = delay_sigterm() if is_main else lambda: None
    _savers.append(save)
    try:
        yield
    finally:
        _savers.remove(save)
        restore()


def delay_sigterm() -> Callable[[], object]:
    """Returns a function that ends the delay."""
    saved, usual = threading.Event(), signal.getsignal(signal.SIGTERM) or signal.SIG_DFL

    def restore() -> object:
        return signal.signal(signal.SIGTERM, usual)

    def save_and_repeat() -> None:
        save_all()
        saved.set()
        os.kill(os.getpid(), signal.SIGTERM)

    def handle(*_: object) -> None:
        if saved.is_set():
            restore()
            signal.raise_signal(signal.SIGTERM)
        else:
            threading.Thread(target=save_and_repeat, daemon=True).start()

    signal.signal(signal.SIGTERM, handle)
    return restore


def save_all() -> None:
    for save in list(_savers):
        try:
            save()
        except Exception as error:  # the process has to end all the same
            log.warning("The work since the last checkpoint may be lost: %s", error)


def take_sigterm_only_from_parent() -> None:
    """For a helper process. A cluster signals all of a job's processes, and the parent needs this one until it ends."""
    if not hasattr(signal, "sigwaitinfo"):  # as on macOS
        return

    def wait() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=wait, daemon=True).start()


def _run_until_the_parent_ends() -> None:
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
    _run_until_the_parent_ends()
