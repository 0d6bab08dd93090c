"""The prediction log: a record for each reading of a study by a model version, in Parquet files that never change.

A study whose films are added to, corrected or withdrawn gets a further record, and the last one counts. The log holds
no pixels, names or paths. Ids, patients and accession numbers are keyed hashes. Beside the records it keeps notes: the
baseline, and counts of what the listener has dropped.
"""

import json
import math
import shutil
import sys
import tempfile
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from glve_cedt.components.data.cells import id_key
from glve_cedt.components.data.images.dicom_headers import StudyFacts, Withdrawn
from glve_cedt.components.inference.prediction import Prediction
from glve_cedt.components.inference.study_images import NotAChest
from glve_cedt.components.reader.description import compact
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage import s3
from glve_cedt.infra.storage.files import atomic, printable, remove, sync_folders, write_json
from glve_cedt.infra.storage.workspace import VARIABLE, Workspace, exclusive, key_check, patient_key, pseudonym

if TYPE_CHECKING:
    from glve_cedt.components.inference.predictor import Predictor
    from glve_cedt.components.monitoring.logged_studies import LoggedStudies

FORMAT_VERSION = 3  # 2 has no revisions, and 1 also no warnings, no unverified findings, and not the model's bounds
RECORDS = "*/[0-9]-*.parquet"
METADATA_KEY = b"glve"
READ, UNREAD, REFUSED, FAILED, WITHDRAWN = "read", "unread", "refused", "failed", "withdrawn"
LISTED_FOR = 60  # seconds, in which the copy of a log on S3 is taken to be whole
# A file's name starts with its level. This many files of a level are merged into one of the next.
MERGED_AT, TOP_LEVEL = 100, 2
BATCH_ROWS = 20_000
OLDEST = 90  # years. A higher age could identify a patient, and is logged as this one.
COLUMNS = {
    "key": pa.int64(),
    "revision": pa.int64(),  # a keyed hash of a DICOM study's films, where they are known
    **dict.fromkeys(
        ("study", "accession", "patient", "model", "date", "station", "sex", "projection", "views"), pa.string()
    ),
    "logged_at": pa.timestamp("us", "UTC"),
    "age": pa.float32(),
    "outcome": pa.string(),
    **dict.fromkeys(("unread", "warnings", "unverified"), pa.list_(pa.string())),
    "report": pa.string(),
    "brightness": pa.float32(),  # the mean and the deviation of the first image's grey levels, from 0 to 1
    "contrast": pa.float32(),
    "features": pa.list_(pa.float32()),
}


class LogEntry(NamedTuple):
    name: str  # equal for the same study, however it arrives
    id: str
    facts: StudyFacts
    result: Prediction | InputError
    warnings: Sequence[str] = ()  # or the error. None of them may hold a path.
    revision: str = ""


class LastRecord(NamedTuple):
    """The newest record that one model version has of a study."""

    logged_at: int
    revision: int | None
    outcome: str

    def stands_for(self, revision: int | None) -> bool:
        """Whether the study needs no new reading. Where either side's films are unknown, they count as the same."""
        return self.outcome not in (FAILED, WITHDRAWN) and (
            None in (self.revision, revision) or self.revision == revision
        )


class LogFile:
    """An open file of the log. It gives its records as the current format has them, whichever release wrote it."""

    def __init__(self, parquet: pq.ParquetFile) -> None:
        self.parquet = parquet
        self.description = {"bounds": {}} | json.loads(parquet.schema_arrow.metadata[METADATA_KEY])
        self.findings = {name.removesuffix("_state") for name in parquet.schema_arrow.names if name.endswith("_state")}

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        """The columns of a finding that the file's model doesn't know are left out."""
        for batch in self.parquet.iter_batches(BATCH_ROWS, columns=columns):
            if "revision" in columns and "revision" not in batch.schema.names:
                batch = batch.append_column("revision", pa.nulls(len(batch), COLUMNS["revision"]))
            yield batch


def messages_of(result: Prediction | InputError) -> list[str]:
    return [str(result)] if isinstance(result, InputError) else result.warnings


class PredictionLog:
    """Threads and a workspace's processes may write at once. So may machines, whose rare doubles reading drops."""

    def __init__(self, workspace: Workspace, storage_uri: str | None) -> None:
        self.workspace = workspace
        self.remote = f"{storage_uri.rstrip('/')}/{workspace.predictions.name}" if storage_uri else None
        self._last: dict[str, dict[int, LastRecord]] = {}  # by version and key
        self._listed_at = -math.inf
        self._known_files: set[Path] = set()
        self._lock = threading.Lock()
        self._held_back: list[tuple[Predictor, list[dict[str, Any]]]] | None = None

    @cached_property
    def secret(self) -> bytes:
        """Not sooner, since asking makes a key: a daily look at an empty log must leave the workspace without one."""
        return patient_key(self.workspace)

    def check(self) -> Self:
        """Refuse a wrong key, a damaged file or a missing bucket now, and not at the first study."""
        self.lookup(None)("")
        return self

    def hashed(self, identifier: str) -> str:
        return pseudonym(self.secret, id_key(identifier)) if identifier else ""

    def lookup(self, predictor: "Predictor | None") -> Callable[..., bool]:
        """Tells by a study's name and revision whether a reading stands: this model's or, without one, any."""
        with self._lock, exclusive(self.workspace, "predictions"):
            self._catch_up()
        versions = [self._last.get(version_of(predictor), {})] if predictor else list(self._last.values())

        def is_logged(name: str, revision: str = "") -> bool:
            key, films = self._key(name), self._revision_key(revision)
            return any(key in last and last[key].stands_for(films) for last in versions)

        return is_logged

    def add(self, predictor: "Predictor", entries: Sequence[LogEntry]) -> None:
        """They are safe on disk, or on S3, when it returns. A reading that the log has is not added again."""
        by_key = {self._key(entry.name): entry for entry in entries}
        rows = [self._row(key, predictor.name, entry) for key, entry in by_key.items()]
        if self._held_back is None:
            self._append(predictor, rows)
        else:
            self._held_back.append((predictor, rows))

    @contextmanager
    def holding_back(self) -> Iterator[None]:
        """What is added in the block is logged only once the block has ended well."""
        held_back = self._held_back = []
        try:
            yield
        finally:
            self._held_back = None
        for predictor, rows in held_back:
            self._append(predictor, rows)

    def files(self) -> list[Path]:
        return self.matching(RECORDS)

    def matching(self, pattern: str) -> list[Path]:
        """Local copies. They last while the workspace's lock `predictions` is held."""
        if self.remote:
            try:
                s3.local_copy(f"{self.remote}/", self.workspace)
            except s3.EmptyFolder:
                remove(self._root)
        return sorted(self._root.glob(pattern))

    @cached_property
    def _root(self) -> Path:
        return s3.mirror_of(self.remote, self.workspace) if self.remote else self.workspace.predictions

    def put(self, name: str, write: Callable[[Path], None]) -> None:
        """Store the file that `write` writes, whole or not at all."""
        if self.remote:
            with tempfile.TemporaryDirectory(dir=self.workspace.running) as staging:
                write(Path(staging, "file"))
                s3.upload(Path(staging, "file"), f"{self.remote}/{name}")
                with atomic(self._root / name) as copy:  # so that the workspace's other writers needn't list S3
                    shutil.copyfile(Path(staging, "file"), copy)
        else:
            path = self.workspace.predictions / name
            with atomic(path) as unfinished:
                write(unfinished)
            sync_folders(path.parent, self.workspace.predictions)

    @contextmanager
    def opened(self, path: Path) -> Iterator[LogFile]:
        try:
            with pq.ParquetFile(path) as parquet:
                file = LogFile(parquet)
                self._check_description(path, file.description)
                yield file
        except InputError:
            raise
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise InputError(
                f"{path} is damaged, or is no part of a prediction log. Restore it, or move it away."
            ) from error

    def _check_description(self, path: Path, stored: dict[str, Any]) -> None:
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a later release of glve-cedt. Upgrade it.")
        if stored["key_check"] != key_check(self.secret):
            raise InputError(
                f"{path} was hashed with another key than this workspace's. Give all machines one {VARIABLE}."
            )

    def _key(self, name: str) -> int:
        return int(pseudonym(self.secret, name)[:15], 16)

    def _revision_key(self, revision: str) -> int | None:
        return self._key(revision) if revision else None

    def _catch_up(self, must_list: bool = False) -> list[Path]:
        """Take in the new files. S3 is listed only now and then, or when it must be."""
        if must_list or time.monotonic() - self._listed_at > LISTED_FOR:
            files, self._listed_at = self.files(), time.monotonic()
        else:
            files = sorted(self._root.glob(RECORDS))
        for path in set(files) - self._known_files:
            last = self._last.setdefault(path.parent.name, {})
            with self.opened(path) as file:
                for batch in file.batches(["key", *LastRecord._fields]):
                    times, outcomes = batch["logged_at"].cast(pa.int64()).to_pylist(), batch["outcome"].to_pylist()
                    records = map(LastRecord, times, batch["revision"].to_pylist(), map(sys.intern, outcomes))
                    for key, record in zip(batch["key"].to_pylist(), records, strict=True):
                        if key not in last or last[key].logged_at <= record.logged_at:
                            last[key] = record
        self._known_files = set(files)
        return files

    def _is_new(self, version: str, row: dict[str, Any]) -> bool:
        last = self._last.get(version, {}).get(row["key"])
        if row["outcome"] in (FAILED, WITHDRAWN) and last and last.outcome == row["outcome"]:
            return False
        if row["outcome"] == WITHDRAWN:  # only a study that some version has logged can be withdrawn
            return any(row["key"] in keys for keys in self._last.values())
        return not (last and last.stands_for(row["revision"]))

    def _row(self, key: int, model: str, entry: LogEntry) -> dict[str, Any]:
        facts, result = entry.facts, entry.result
        row = {
            "key": key,
            "revision": self._revision_key(entry.revision),
            "study": self.hashed(entry.id or facts.uid),
            "accession": self.hashed(facts.accession),
            "patient": self.hashed(facts.patient),
            "model": printable(model),
            "logged_at": datetime.now(UTC),
            "warnings": list(map(printable, entry.warnings)),
            "age": None if facts.age is None else min(int(facts.age), OLDEST),
            **{name: printable(getattr(facts, name)) for name in ("date", "station", "sex", "projection")},
        }
        if isinstance(result, Withdrawn):
            return row | {"outcome": WITHDRAWN}
        if isinstance(result, InputError):
            return row | {"outcome": REFUSED if isinstance(result, NotAChest) else FAILED}
        greys = result.views[0].image / 255
        return row | {
            "views": " and ".join(view.view for view in result.views),
            "outcome": UNREAD if result.unread else READ,
            "unread": result.unread,
            "unverified": result.unverified,
            "report": result.report,
            "brightness": greys.mean(),
            "contrast": greys.std(),
            "features": compact(result.features).tolist(),
            **{f"{finding}_probability": chance for finding, chance in result.probabilities.items()},
            **{f"{finding}_state": state for finding, state in result.states.items()},
        }

    def _append(self, predictor: "Predictor", rows: list[dict[str, Any]]) -> None:
        version = version_of(predictor)
        with self._lock, exclusive(self.workspace, "predictions"):
            files = self._catch_up()
            if new := [row for row in rows if self._is_new(version, row)]:
                self._write(predictor, 0, pa.Table.from_pylist(new, schema_of(predictor.model.assessed)))
            for level in range(TOP_LEVEL):
                pattern = f"{version}/{level}-*"
                if sum(path.match(pattern) for path in files) >= MERGED_AT:
                    files = self._catch_up(must_list=True)  # another machine may have merged them
                    self._merge(predictor, level, [path for path in files if path.match(pattern)])

    def _write(self, predictor: "Predictor", level: int, table: pa.Table) -> None:
        assert predictor.model.reader
        bounds = predictor.model.reader.description.calibration.bounds
        stored = {"format_version": FORMAT_VERSION, "key_check": key_check(self.secret), "bounds": bounds}
        table = table.replace_schema_metadata({METADATA_KEY: json.dumps(stored)})
        self.put(f"{version_of(predictor)}/{level}-{uuid.uuid4().hex}.parquet", partial(pq.write_table, table))

    def _merge(self, predictor: "Predictor", level: int, files: Sequence[Path]) -> None:
        """A kill half-way leaves records twice, and never loses one."""
        if len(files) < MERGED_AT:
            return
        tables = []
        for path in files:
            with self.opened(path) as file:
                tables.append(file.parquet.read())
        self._write(predictor, level + 1, pa.concat_tables(tables, promote_options="default"))
        for path in files:
            if self.remote:
                s3.delete(f"{self.remote}/{path.parent.name}/{path.name}")
            path.unlink()


def version_of(predictor: "Predictor") -> str:
    """The same for a registered version and its export."""
    if not predictor.model.reader:
        raise InputError(f"{predictor.name} has no calibrated reader, so there is nothing to log. Name a guided model.")
    return predictor.model.checksums.fingerprint


def schema_of(findings: Sequence[str]) -> pa.Schema:
    types = {"probability": pa.float32(), "state": pa.string()}
    return pa.schema(COLUMNS | {f"{finding}_{name}": kind for finding in findings for name, kind in types.items()})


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
