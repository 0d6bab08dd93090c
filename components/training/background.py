"""Work that is done beside training, in the order in which it was given."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Self


class Background:
    """After a failure nothing more is done, and the next `check` or `wait` raises it."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._last: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._thread.shutdown()
        if not error_type:
            self.wait()

    def then(self, work: Callable[[], object]) -> None:
        earlier = self._last

        def unless_failed() -> None:
            if earlier:
                earlier.result()
            work()

        self._last = self._thread.submit(copy_context().run, unless_failed)  # the context names the flow to log to

    def check(self) -> None:
        if self._last and self._last.done():
            self.wait()

    def wait(self) -> None:
        if self._last:
            self._last.result()
