"""Results for many files or reports, kept in SQLite so that each is computed once."""

import json
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any

from glve_cedt.components.data.parallel import map_in_processes, width
from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.steps.provenance import code_version
from glve_cedt.infra.storage.workspace import Workspace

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
