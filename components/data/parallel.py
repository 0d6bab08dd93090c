"""Work on many files or reports at once, with results that may be kept in SQLite so that each is computed once."""

import json
import multiprocessing
import signal
import sqlite3
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, cycle, islice
from typing import Any, TypeVar

from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.machine import cores, end_with_parent, keep_freed_memory
from glve_cedt.infra.progress import track
from glve_cedt.infra.steps.provenance import code_version
from glve_cedt.infra.storage.workspace import Workspace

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


def meanwhile(work: Callable[[], R], items: int) -> Callable[[], R]:
    """Return a function that gives the work's result. Work on many items starts at once, in another process."""
    if items < WORTH_PROCESSES // 2:
        return work
    from joblib import Parallel, delayed

    results = Parallel(2, return_as="generator")([delayed(work)()])
    return lambda: list(results).pop()  # joblib warns unless its generator is exhausted


def _each(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    return [work(item) for item in items]


def _two_at_a_time(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """While one item waits for the disk, the other has the core."""
    with ThreadPoolExecutor(2) as pool:
        return list(chain.from_iterable(pool.map(partial(_each, work), in_batches(items, BATCH))))


def in_batches(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


SAVE_EVERY = 1024
WORTH_A_GLANCE = 1000  # fewer new items are all read
GLANCED_AT = 200


@dataclass
class Glance:
    """A quick look at a source, to cost a run: of many new files or texts, a sample stands in for the rest."""

    has_new_items: bool = False  # whether any item had no result yet
    unread: Counter[str] = field(default_factory=Counter)  # by the cache's name
    seconds: float = 0.0  # that reading them would take
    stand_ins: set[Any] = field(default_factory=set)  # the items that were given another's result

    def at(self, name: str, work: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        sample = items[:: len(items) // GLANCED_AT]
        work(sample[0])  # which may import a decoder, or load the lexicon
        started = time.perf_counter()
        results = list(map(work, sample))
        self.seconds += (time.perf_counter() - started) / len(sample) * len(items) / width()
        self.unread[name] += len(items)
        self.stand_ins.update(items)
        return zip(items, cycle(results))


@dataclass(frozen=True)
class ResultCache:
    name: str
    module: str  # whose code decides the results. Each version of it has a cache.
    workspace: Workspace
    is_cacheable: Callable[[Any], bool] = lambda _: True
    before_work: Callable[[int], None] = lambda _: None  # is told how many items are new

    def results(
        self, work: Callable[[Any], Any], keys: Mapping[Any, str], glance: Glance | None = None
    ) -> Iterator[tuple[Any, Any]]:
        """Yield each item of `keys` with `work(item)` in JSON's types, in any order."""
        store = self.workspace.cache / f"{self.name}-{code_version(self.module).fingerprint}.sqlite"
        store.parent.mkdir(parents=True, exist_ok=True)
        if not store.exists():  # what other code has stored is of no use, and may hold more than this code would keep
            for stale in store.parent.glob(f"{self.name}-*.sqlite"):
                if stale != store:
                    stale.unlink(missing_ok=True)
        try:
            with closing(sqlite3.connect(store, timeout=120)) as database:
                database.execute("CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, result TEXT)")
                new = []
                for item, key in keys.items():
                    if row := database.execute("SELECT result FROM results WHERE key = ?", [key]).fetchone():
                        yield item, json.loads(row[0])
                    else:
                        new.append(item)
                if glance and new:
                    glance.has_new_items = True
                if glance and len(new) >= WORTH_A_GLANCE:
                    yield from glance.at(self.name, work, new)
                    return
                self.before_work(len(new))
                results = zip(new, map_in_processes(work, new, description=f"Reading {self.name}"), strict=True)
                while batch := list(islice(results, SAVE_EVERY)):
                    with database:
                        rows = [(keys[item], json.dumps(result)) for item, result in batch if self.is_cacheable(result)]
                        database.executemany("INSERT OR REPLACE INTO results VALUES (?, ?)", rows)
                    yield from batch
        except sqlite3.DatabaseError as error:
            message = f"The cache {store} failed: {error}. Check the disk's free space, or delete it."
            raise GlveError(message) from error
