"""Results for many files or texts, kept in SQLite so that each is computed once."""

import json
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from itertools import islice
from typing import Any

from glve_cedt.components.data.parallel import map_in_processes
from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.steps.provenance import code_version
from glve_cedt.infra.storage.workspace import Workspace

SAVE_EVERY = 1024


def cached_results(
    name: str,
    work: Callable[[Any], Any],
    keys: Mapping[Any, str],
    description: str,
    workspace: Workspace,
    is_cacheable: Callable[[Any], bool] = lambda _: True,
) -> Iterator[tuple[Any, Any]]:
    """Yield each item of `keys` with `work(item)` in JSON's types, in any order. Each code version has a cache."""
    store = workspace.cache / f"{name}-{code_version(work.__module__).fingerprint}.sqlite"
    store.parent.mkdir(parents=True, exist_ok=True)
    if not store.exists():  # what other code has stored is of no use, and may hold more than this code would keep
        for stale in store.parent.glob(f"{name}-*.sqlite"):
            if stale != store:
                stale.unlink(missing_ok=True)
    try:
        with closing(sqlite3.connect(store, timeout=120)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, result TEXT)")
            unknown = []
            for item, key in keys.items():
                if row := database.execute("SELECT result FROM results WHERE key = ?", [key]).fetchone():
                    yield item, json.loads(row[0])
                else:
                    unknown.append(item)
            results = zip(unknown, map_in_processes(work, unknown, description), strict=True)
            while batch := list(islice(results, SAVE_EVERY)):
                with database:
                    rows = [(keys[item], json.dumps(result)) for item, result in batch if is_cacheable(result)]
                    database.executemany("INSERT OR REPLACE INTO results VALUES (?, ?)", rows)
                yield from batch
    except sqlite3.DatabaseError as error:
        raise GlveError(f"The cache {store} failed: {error}. Check the disk's free space, or delete it.") from error
