"""The log of all versions as arrays, in the order of the studies' dates. A million studies take half a gigabyte."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from glve_cedt.components.data.records import ABSENT, PRESENT
from glve_cedt.components.monitoring.log import FAILED, WITHDRAWN, PredictionLog
from glve_cedt.components.reader.assessment import INDETERMINATE, NOT_ASSESSED, POSSIBLE, as_reported
from glve_cedt.components.reader.description import COMPACT_WIDTH
from glve_cedt.infra.storage.workspace import exclusive

STATES = (NOT_ASSESSED, ABSENT, INDETERMINATE, POSSIBLE, PRESENT)
HASHES = ("study", "accession", "patient")
CATEGORIES = ("station", "sex", "projection", "outcome", "model")
OTHERS = ("key", "date", "logged_at", "age", "brightness", "contrast")


class LoggedVersion(NamedTuple):
    name: str
    bounds: dict[str, float]  # as its calibration's. Files of format 1 lack them: see `with_bounds`.


@dataclass(frozen=True)
class LoggedStudies:
    findings: tuple[str, ...]
    # HASHES, CATEGORIES, OTHERS and the `version`. `date` is the `study_date` or, without one, the day of the logging.
    facts: pd.DataFrame
    probabilities: np.ndarray  # [studies, findings], and NaN where there is none
    states: np.ndarray  # places in STATES
    features: np.ndarray  # [studies, width], and NaN for a study that was refused or failed
    versions: dict[str, LoggedVersion]

    def __len__(self) -> int:
        return len(self.facts)

    def with_bounds(self, usual: dict[str, float]) -> "LoggedStudies":
        """A version whose files are all of format 1 gets the `usual` ones."""
        versions = {key: LoggedVersion(name, bounds or usual) for key, (name, bounds) in self.versions.items()}
        return replace(self, versions=versions)

    def has_state(self, rows: np.ndarray, *states: str) -> np.ndarray:
        return np.isin(self.states[rows], [STATES.index(state) for state in states])

    def patients(self) -> np.ndarray:
        """A number for each study's patient. A study without one is a patient of its own."""
        codes, _ = pd.factorize(self.facts["patient"])
        return np.where((self.facts["patient"] == "").to_numpy(bool), len(self) + np.arange(len(self)), codes)


def read_log(log: PredictionLog, version: str) -> LoggedStudies | None:
    """A study that several versions have read has this one's record, or else its first. None if nothing is logged."""
    with exclusive(log.workspace, "predictions"):
        files = log.files()
        if not files:
            return None
        findings, sizes = set(), []
        bounds: dict[str, dict[str, float]] = {}
        for path in files:
            with log.opened(path) as file:
                findings |= file.findings
                bounds[path.parent.name] = file.description["bounds"] or bounds.get(path.parent.name, {})
                sizes.append(file.parquet.metadata.num_rows)
        batches = _batches(log, files, [*HASHES, *CATEGORIES, *OTHERS, "revision"])
        table = pa.concat_tables((pa.Table.from_batches([batch]) for batch in batches), promote_options="default")
        facts = table.to_pandas(categories=list(CATEGORIES))
        facts["version"] = pd.Categorical([path.parent.name for path in files]).repeat(sizes)
        facts, places = _each_once(facts, version)
        if facts.empty:
            return None
        arrays = _answers(log, files, sorted(findings), places)
    pa.default_memory_pool().release_unused()
    names = facts.groupby("version", observed=True)["model"].last()
    versions = {key: LoggedVersion(name, bounds[key]) for key, name in names.items()}
    return LoggedStudies(tuple(sorted(findings)), facts, *arrays, versions)


def _each_once(facts: pd.DataFrame, version: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Each study once and in order; and each record's place among them, or -1 for one that is not used."""
    current = _current(facts)
    preference = current.assign(is_failure=current["outcome"] == FAILED, is_other=current["version"] != version)
    chosen = preference.sort_values(["is_failure", "is_other", "logged_at"]).drop_duplicates("key").index
    facts["logged_at"] = facts.groupby("key")["logged_at"].transform("min")
    facts["study_date"] = pc.strptime(pa.array(facts["date"]), "%Y-%m-%d", "us", error_is_null=True).to_pandas()
    facts["date"] = facts["study_date"].fillna(facts["logged_at"].dt.tz_localize(None).dt.normalize())
    order = facts.loc[chosen, ["date", "logged_at"]].sort_values(["date", "logged_at"]).index
    places = np.full(len(facts), -1)
    places[order] = np.arange(len(order))
    return facts.take(order).reset_index(drop=True), places


def _current(facts: pd.DataFrame) -> pd.DataFrame:
    """Each version's last record of each study, unless the study's films have been changed or withdrawn since."""
    records = facts[["key", "version", "logged_at", "outcome", "revision"]].sort_values("logged_at")
    records = records.drop_duplicates(["key", "version"], keep="last")
    newest = records.groupby("key")[["revision", "outcome"]].transform("last")  # of any version
    is_outdated = records["revision"].notna() & (records["revision"] != newest["revision"])
    is_withdrawn = (records["outcome"] == WITHDRAWN) | (newest["outcome"] == WITHDRAWN)
    return records[~(is_outdated | is_withdrawn)]


def _answers(
    log: PredictionLog, files: Sequence[Path], findings: Sequence[str], places: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """These columns are large, so each batch goes straight to its place. An extra row takes the unused records."""
    probabilities = np.full((places.max() + 2, len(findings)), np.nan, np.float32)
    states, features = np.zeros(probabilities.shape, np.int8), np.empty((len(probabilities), COMPACT_WIDTH), np.float16)
    columns = [f"{finding}_{kind}" for finding in findings for kind in ("probability", "state")]
    for batch in _batches(log, files, ["features", *columns]):
        rows, places = np.split(places, [len(batch)])
        known = [finding for finding in findings if f"{finding}_state" in batch.schema.names]
        cells = np.ix_(rows, np.flatnonzero(np.isin(findings, known)))
        probabilities[cells] = np.column_stack([_numbers(batch[f"{finding}_probability"]) for finding in known])
        codes = (pc.index_in(batch[f"{finding}_state"], pa.array(STATES)).fill_null(0) for finding in known)
        logged = np.column_stack(list(map(_numbers, codes)))  # format 1 has `absent` where no report can deny it
        states[cells] = as_reported(known, logged, STATES.index(ABSENT), STATES.index(INDETERMINATE))
        features[rows] = _padded(batch["features"])
    return probabilities[:-1], states[:-1], features[:-1]


def _batches(log: PredictionLog, files: Sequence[Path], columns: list[str]) -> Iterator[pa.RecordBatch]:
    for path in files:
        with log.opened(path) as file:
            yield from file.batches(columns)


def _numbers(column: pa.Array) -> np.ndarray:
    return column.to_numpy(zero_copy_only=False)


def _padded(features: pa.ListArray) -> np.ndarray:
    padded = np.full((len(features), COMPACT_WIDTH), np.nan, np.float16)
    known = _numbers(features.is_valid())
    if known.any():
        values = _numbers(features.flatten()).reshape(known.sum(), -1)
        padded[known] = np.pad(values, ((0, 0), (0, COMPACT_WIDTH - values.shape[1])))
    return padded
