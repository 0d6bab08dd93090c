"""What the prediction log keeps beside its records: the baseline, and counts of what the listener has dropped."""

import json
import threading
import uuid
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

import numpy as np

from glve_cedt.components.monitoring.log import PredictionLog
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import write_json
from glve_cedt.infra.storage.workspace import exclusive

if TYPE_CHECKING:
    from glve_cedt.components.monitoring.logged_studies import LoggedStudies

NOTES_FORMAT = 1
NOTES_FOLDER = "_notes"  # readers of Parquet folders pass over a name that starts like this
BASELINE = "baseline"
DROPS_SHOWN = timedelta(days=7)
RESET = "`glve monitor --reset-baseline` takes the newest studies."


def baseline_rows(log: PredictionLog, logged: "LoggedStudies", size: int, reset: bool = False) -> np.ndarray:
    """The studies that were logged first or, with `reset`, the newest. Once there are `size`, they are fixed."""
    stored = {} if reset else _read_notes(log, BASELINE).get(BASELINE)
    if stored:
        rows = np.flatnonzero(logged.facts["key"].isin(stored["keys"]))
        if 2 * len(rows) < len(stored["keys"]):
            raise InputError(f"Most of the baseline's studies are gone from the log. Restore them. Or {RESET}")
        return rows
    days = logged.facts["logged_at"].dt.normalize()  # within a day, the studies' dates decide
    rows = np.arange(len(logged))[-size:] if reset else np.sort(days.argsort(kind="stable").to_numpy()[:size])
    if len(rows) == size:
        _write_note(log, BASELINE, {"keys": logged.facts["key"].to_numpy()[rows].tolist()})
    return rows


class Drops:
    """Counts by reason, in a file for each listener and day. Any thread may count, and one saves."""

    def __init__(self, log: PredictionLog) -> None:
        self._log, self._lock, self._listener = log, threading.Lock(), uuid.uuid4().hex
        self._by_day: dict[str, Counter[str]] = {}
        self._unsaved: set[str] = set()

    def count(self, reason: str) -> None:
        day = str(datetime.now(UTC).date())
        with self._lock:
            self._by_day.setdefault(day, Counter())[reason] += 1
            self._unsaved.add(day)

    def save(self) -> None:
        with self._lock:
            unsaved = {day: dict(self._by_day[day]) for day in self._unsaved}
        for day, counts in unsaved.items():
            _write_note(self._log, f"dropped-{day}-{self._listener}", {"day": day, "counts": counts})
            with self._lock:
                if counts == self._by_day[day]:
                    self._unsaved.remove(day)


def recent_drops(log: PredictionLog) -> dict[str, int]:
    since = str((datetime.now(UTC) - DROPS_SHOWN).date())
    counts = (Counter(note["counts"]) for note in _read_notes(log, "dropped-*").values() if note["day"] > since)
    return dict(sum(counts, Counter()).most_common())


def _write_note(log: PredictionLog, name: str, note: dict[str, Any]) -> None:
    log.put(f"{NOTES_FOLDER}/{name}.json", lambda path: write_json(path, {"format_version": NOTES_FORMAT, **note}))


def _read_notes(log: PredictionLog, pattern: str) -> dict[str, dict[str, Any]]:
    notes = {}
    with exclusive(log.workspace, "predictions"):
        for path in log.matching(f"{NOTES_FOLDER}/{pattern}.json"):
            try:
                notes[path.stem] = json.loads(path.read_bytes())
            except ValueError:
                raise InputError(f"{path} is damaged. Restore it, or move it away.") from None
            if notes[path.stem]["format_version"] > NOTES_FORMAT:
                raise InputError(f"{path} was written by a later release of glve-cedt. Upgrade it.")
    return notes
