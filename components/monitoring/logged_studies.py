"""One version's log as arrays, in the order of the studies' dates. A million studies take half a gigabyte."""

from collections.abc import Sequence
from dataclasses import dataclass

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
    tables, probabilities, states, features = [], [], [], []
    of_findings = {kind: [f"{finding}_{kind}" for finding in findings] for kind in ("probability", "state")}
    columns = [*HASHES, *CATEGORIES, *OTHERS, "features", *of_findings["probability"], *of_findings["state"]]
    with exclusive(log.workspace, "predictions"):
        for path in log.files(version):
            with log.opened(path) as file:
                for batch in file.iter_batches(BATCH_ROWS, columns=columns):
                    tables.append(batch.select([*HASHES, *CATEGORIES, *OTHERS]))
                    probabilities.append(
                        np.column_stack([_numbers(batch[name]) for name in of_findings["probability"]])
                    )
                    places = (pc.index_in(batch[name], pa.array(STATES)).fill_null(0) for name in of_findings["state"])
                    states.append(np.column_stack(list(map(_numbers, places))).astype(np.int8))
                    features.append(_padded(batch["features"]))
    if not tables:
        return None
    facts = pa.Table.from_batches(tables).to_pandas(categories=list(CATEGORIES))
    dated = pd.to_datetime(facts["date"], format="%Y-%m-%d", errors="coerce")
    facts["date"] = dated.fillna(facts["logged_at"].dt.tz_localize(None).dt.normalize())
    facts = facts.sort_values(["date", "logged_at"], kind="stable").drop_duplicates("key")
    arrays = []
    for parts in (probabilities, states, features):  # one at a time, which halves the peak of memory
        joined = np.concatenate(parts)
        parts.clear()
        arrays.append(joined[facts.index])
    return LoggedStudies(tuple(findings), facts.reset_index(drop=True), *arrays)


def _numbers(column: pa.Array) -> np.ndarray:
    return column.to_numpy(zero_copy_only=False)


def _padded(features: pa.ListArray) -> np.ndarray:
    padded = np.full((len(features), COMPACT_WIDTH), np.nan, np.float16)
    known = _numbers(features.is_valid())
    if known.any():
        values = _numbers(features.flatten()).reshape(known.sum(), -1)
        padded[known] = np.pad(values, ((0, 0), (0, COMPACT_WIDTH - values.shape[1])))
    return padded
