"""Work on many files or reports at once."""

import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from typing import TypeVar

from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.machine import cores, end_with_parent, keep_freed_memory
from glve_cedt.infra.progress import track

T = TypeVar("T")
R = TypeVar("R")
MOST_CORES = 16
BATCH = 8  # items that a thread takes at once, which keeps the hand-over cheap for small images
PROCESS_BATCH = 256
QUEUED = 512  # items that are handed to the threads at once, which bounds memory
WORTH_PROCESSES = 4096  # the fewest items for which starting processes pays off


def map_in_threads(work: Callable[[T], R], items: Sequence[T], description: str | None) -> Iterator[R]:
    """Use this for work that releases the GIL, such as decoding images. Progress is shown if it has a description."""

    def results() -> Iterator[R]:
        with ThreadPoolExecutor(width()) as pool:
            for queued in in_batches(items, QUEUED):
                for batch in pool.map(partial(_each, work), in_batches(queued, BATCH)):
                    yield from batch

    return track(results(), description, len(items)) if items and description else results()


def map_in_processes(work: Callable[[T], R], items: Sequence[T], description: str) -> Iterator[R]:
    """`work` must be picklable. Fewer than WORTH_PROCESSES items are handled by threads."""
    if len(items) < WORTH_PROCESSES:
        return map_in_threads(work, items, description)
    from joblib import Parallel, delayed

    tasks = (delayed(_two_at_a_time)(work, batch) for batch in in_batches(items, PROCESS_BATCH))
    batches = Parallel(width(), return_as="generator")(tasks)
    return track(chain.from_iterable(batches), description, len(items))


@contextmanager
def read_ahead(
    work: Callable[[T], R], items: Sequence[T], ahead: int, in_threads: bool = False
) -> Iterator[Iterator[R]]:
    """Processes start on the items at once, and keep `ahead` of the results' user. `work` must be picklable.

    A user's script needs `in_threads`, since each new process would run that script again.
    """
    waiting = iter(items)
    spawn = multiprocessing.get_context("spawn")
    pool = ThreadPoolExecutor(width()) if in_threads else ProcessPoolExecutor(width(), spawn, _start_process)

    def results() -> Iterator[R]:
        while under_way:
            under_way.extend(pool.submit(work, item) for item in islice(waiting, 1))
            yield under_way.popleft().result()

    try:
        under_way = deque(pool.submit(work, item) for item in islice(waiting, ahead))
        yield results()
    except BrokenExecutor as error:
        raise GlveError("A process that reads files died, perhaps short of memory. Run the command again.") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start_process() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    keep_freed_memory()
    end_with_parent()


def width() -> int:
    """How many threads or processes share the work."""
    return min(cores(), MOST_CORES)


def _each(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    return [work(item) for item in items]


def _two_at_a_time(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """While one item waits for the disk, the other has the core."""
    with ThreadPoolExecutor(2) as pool:
        return list(chain.from_iterable(pool.map(partial(_each, work), in_batches(items, BATCH))))


def in_batches(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
