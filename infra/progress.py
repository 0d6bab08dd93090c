"""Progress and time left on stderr: a bar on a terminal, an occasional log line elsewhere, and never a long silence."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import track as track_with_bar

T = TypeVar("T")
SECONDS_BETWEEN_LINES = 20
LONGEST_SILENCE = 25  # seconds

console = Console(stderr=True)
log = logging.getLogger(__name__)
_under_way: list[object] = []  # the open activities and progress bars, the innermost last
_last_line = 0.0  # when any part of the process last logged a line


def track(items: Iterable[T], description: str, total: int) -> Iterator[T]:
    if console.is_terminal:
        with _innermost(object()):
            yield from track_with_bar(items, description, total=total, console=console, transient=True)
        return
    started = reported = time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        now = time.monotonic()
        if now - reported > SECONDS_BETWEEN_LINES and done < total:
            reported = now
            log.info("%s: %d of %d, %s left", description, done, total, time_left(now - started, done, total))


def time_left(elapsed: float, done: int, total: int) -> timedelta:
    return timedelta(seconds=round(elapsed / done * (total - done)))


@contextmanager
def doing(activity: str) -> Iterator[None]:
    """After each long silence of the log inside the block, log that the innermost activity is still running."""
    started, finished = time.monotonic(), threading.Event()

    def watch() -> None:
        while not finished.wait(LONGEST_SILENCE / 25):
            now = time.monotonic()
            is_innermost = _under_way[-1:] == [finished]  # a slice, since another thread may empty the list
            if is_innermost and now - _last_line >= LONGEST_SILENCE:
                _note_line()
                log.info("%s: still at work, after %s", activity, timedelta(seconds=round(now - started)))

    if not _under_way:
        _note_line()
    # A new handler would stop Python printing warnings in a program that has none, so the existing ones get a filter.
    for handler in logging.getLogger("glve_cedt").handlers:
        handler.addFilter(_note_line)
    threading.Thread(target=copy_context().run, args=[watch], daemon=True).start()
    try:
        with _innermost(finished):
            yield
    finally:
        finished.set()


def _note_line(record: logging.LogRecord | None = None) -> bool:
    global _last_line
    _last_line = time.monotonic()
    return True


@contextmanager
def _innermost(entry: object) -> Iterator[None]:
    _under_way.append(entry)
    try:
        yield
    finally:
        _under_way.remove(entry)
