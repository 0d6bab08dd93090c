"""One version's log as arrays, in the order of the studies' dates. A million studies take half a gigabyte."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from glve_cedt.components.data.labels import ABSENT, PRESENT
from glve_cedt.components.monitoring.log import PredictionLog
from glve_cedt.components.reader.profile import COMPACT_WIDTH
from glve_cedt.components.reader.states import INDETERMINATE, NOT_ASSESSED, POSSIBLE
from glve_cedt.infra.storage.locks import exclusive

STATES = (NOT_ASSESSED, ABSENT, INDETERMINATE, POSSIBLE, PRESENT)
HASHES = ("study", "accession", "patient")
CATEGORIES = ("station", "sex", "projection", "outcome")
OTHERS = ("key", "date", "logged_at", "age", "brightness", "contrast")
BATCH_ROWS = 20_000


@dataclass(frozen=True)
class LoggedStudies:
    findings: tuple[str, ...]
    facts: pd.DataFrame  # HASHES, CATEGORIES and OTHERS. A `date` that was unknown is the day of the logging.
    probabilities: np.ndarray  # [studies, findings], and NaN where there is none
    states: np.ndarray  # places in STATES
    features: np.ndarray  # [studies, width], and NaN for a study that was refused or failed

    def __len__(self) -> int:
        return len(self.facts)

    def has_state(self, rows: np.ndarray, *states: str) -> np.ndarray:
        return np.isin(self.states[rows], [STATES.index(state) for state in states])

    def patients(self) -> np.ndarray:
        """A number for each study's patient. A study without one is a patient of its own."""
        codes, _ = pd.factorize(self.facts["patient"])
        return np.where((self.facts["patient"] == "").to_numpy(bool), len(self) + np.arange(len(self)), codes)


def read_log(log: PredictionLog, version: str, findings: Sequence[str]) -> LoggedStudies | None:
    """None if nothing is logged for this version."""
    with exclusive(log.workspace, "predictions"):
        files = log.files(version)
        if not files:
            return None
        facts, places = _facts(_batches(log, files, [*HASHES, *CATEGORIES, *OTHERS]))
        # The other columns are large, so each batch goes straight to its place. The last row takes the repeats.
        probabilities = np.empty((len(facts) + 1, len(findings)), np.float32)
        states, features = np.empty(probabilities.shape, np.int8), np.empty((len(facts) + 1, COMPACT_WIDTH), np.float16)
        chances, named_states = ([f"{finding}_{kind}" for finding in findings] for kind in ("probability", "state"))
        for batch in _batches(log, files, ["features", *chances, *named_states]):
            rows, places = np.split(places, [len(batch)])
            probabilities[rows] = np.column_stack([_numbers(batch[name]) for name in chances])
            codes = (pc.index_in(batch[name], pa.array(STATES)).fill_null(0) for name in named_states)
            states[rows], features[rows] = np.column_stack(list(map(_numbers, codes))), _padded(batch["features"])
    pa.default_memory_pool().release_unused()
    return LoggedStudies(tuple(findings), facts, probabilities[:-1], states[:-1], features[:-1])


def _batches(log: PredictionLog, files: Sequence[Path], columns: list[str]) -> Iterator[pa.RecordBatch]:
    for path in files:
        with log.opened(path) as file:
            yield from file.iter_batches(BATCH_ROWS, columns=columns)


def _facts(batches: Iterable[pa.RecordBatch]) -> tuple[pd.DataFrame, np.ndarray]:
    """Each study once and in order; and each record's place among them, or -1 for a repeat."""
    facts = pa.Table.from_batches(batches).to_pandas(categories=list(CATEGORIES))
    dated = pc.strptime(pa.array(facts["date"]), "%Y-%m-%d", "us", error_is_null=True).to_pandas()
    facts["date"] = dated.fillna(facts["logged_at"].dt.tz_localize(None).dt.normalize())
    order = facts[["date", "logged_at", "key"]].sort_values(["date", "logged_at"]).drop_duplicates("key").index
    places = np.full(len(facts), -1)
    places[order] = np.arange(len(order))
    return facts.take(order).reset_index(drop=True), places


def _numbers(column: pa.Array) -> np.ndarray:
    return column.to_numpy(zero_copy_only=False)


def _padded(features: pa.ListArray) -> np.ndarray:
    padded = np.full((len(features), COMPACT_WIDTH), np.nan, np.float16)
    known = _numbers(features.is_valid())
    if known.any():
        values = _numbers(features.flatten()).reshape(known.sum(), -1)
        padded[known] = np.pad(values, ((0, 0), (0, COMPACT_WIDTH - values.shape[1])))
    return padded
