"""Checking a manifest with Great Expectations suites before anything is trained on it.

Expectations give wrong answers on list columns and pass on empty tables, so the manifest is first laid out as
flat frames, and the counts are expectations of their own.
"""

import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import great_expectations as gx
import great_expectations.expectations as gxe
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from glve_cedt.components.data.expectations import Check, Suite, read_expectations, run_suite
from glve_cedt.components.data.images.scan import scan_images
from glve_cedt.components.data.labels import STATES
from glve_cedt.components.data.manifest import BATCH_ROWS, SCHEMA
from glve_cedt.components.data.records import SPLITS, VIEWS, Manifest
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.workspace import Workspace

FORMAT_VERSION = 1
HEADER = ("expectation", "bound", "observed", "outcome")
DAMAGE = ("unreadable image", "unreadable report", "unknown label")
MAX_DAMAGED_SHARE = 0.5
NO_EMPTY_SPLIT = "no split is empty"
OWN_COLUMNS = [
    "id",
    "patient",
    "split",
    "report",
    "impression",
    "indication",
    "sex",
    "age",
    "projection",
    "date",
    "site",
]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Validation:
    manifest: Manifest
    checks: tuple[Check, ...]

    @property
    def failed(self) -> list[Check]:
        """The checks that end the run."""
        return [check for check in self.checks if check.stops and not check.success]

    @property
    def success(self) -> bool:
        return not self.failed

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "dataset": self.manifest.dataset,
            "fingerprint": self.manifest.fingerprint,
            "success": self.success,
            "checks": [
                {name: value for name, value in vars(check).items() if name != "result"}
                | {"examples": list(check.examples)}
                for check in self.checks
            ],
        }

    @property
    def rows(self) -> list[list[str]]:
        """Below HEADER."""
        return [[check.name, check.bound, check.observed, check.outcome] for check in self.checks]

    def library_result(self) -> dict[str, Any]:
        """In the form of Great Expectations' ExpectationSuiteValidationResult."""
        count, passed = len(self.checks), sum(check.success for check in self.checks)
        statistics = {
            "evaluated_expectations": count,
            "successful_expectations": passed,
            "unsuccessful_expectations": count - passed,
            "success_percent": 100 * passed / count,
        }
        return {
            "success": passed == count,
            "suite_name": self.manifest.dataset,
            "results": [check.result for check in self.checks],
            "statistics": statistics,
            "meta": {"great_expectations_version": gx.__version__},
        }

    def raise_if_failed(self) -> None:
        if failed := self.failed:
            way_out = "Correct the source and run again"
            if any(check.name == NO_EMPTY_SPLIT for check in failed):
                way_out = "Add patients, or give the split yourself"
            data = f"The {self.manifest.dataset} data in {self.manifest.path}"
            raise InputError(f"{data} failed validation: {'; '.join(map(Check.failure_text, failed))}. {way_out}.")


def validate(
    manifest: Manifest, workspace: Workspace, splits: Collection[str] = SPLITS, expectations: str | None = None
) -> Validation:
    """Each split in `splits` must have at least one study. `expectations` is the file of the user's own."""
    table = pq.read_table(manifest.path)
    checks = run_suite("schema", *_schema_suite(table))
    if all(check.success for check in checks):
        checks += run_suite("counts", *_counts_suite(table, manifest, splits))
        if table.num_rows:
            checks += run_suite("rows", *_rows_suite(table))
            checks += run_suite("images", *_images_suite(table, workspace))
            if expectations:
                checks += _own_checks(table, manifest.dataset, Path(expectations).expanduser())
    for check in checks:
        if check.outcome == "warning":
            log.warning("In the %s data, %s.", manifest.dataset, check.failure_text())
    return Validation(manifest, tuple(checks))


def _own_checks(table: pa.Table, dataset: str, path: Path) -> list[Check]:
    """On a row for each study, with a column for each of its labels. An empty cell is null."""
    own = [one for one in read_expectations(path) if not one.datasets or dataset in one.datasets]
    if not own:
        return []
    frame = table.select(OWN_COLUMNS).to_pandas().replace("", None)
    frame["views"] = _views(table)
    labels = [
        dict(row["report_labels"] or ()) | dict(row["labels"] or ()) for row in _rows(table, "report_labels", "labels")
    ]
    frame = pd.DataFrame(labels, dtype=object).assign(**frame)
    suite: Suite = {}
    for number, (name, expectation, _) in enumerate(own, start=1):
        column = getattr(expectation, "column", "id")
        if column not in frame:
            raise InputError(
                f"{path}: the {dataset} data has no column {column}, but {', '.join(sorted(frame))}. "
                "If the expectation is for other data, say which with `datasets`."
            )
        suite[f"{name} ({number})" if name in suite else name] = expectation
    return run_suite("own", frame, suite, with_ranges=False)


def _schema_suite(table: pa.Table) -> tuple[pd.DataFrame, Suite]:
    found = {field.name: field.type for field in table.schema}
    frame = pd.DataFrame({"id": SCHEMA.names, "typed": [found.get(field.name) == field.type for field in SCHEMA]})
    return frame, {"every column is there with its type": _one_of("typed", [True])}


def _counts_suite(table: pa.Table, manifest: Manifest, splits: Collection[str]) -> tuple[pd.DataFrame, Suite]:
    counts = table["split"].to_pandas().value_counts()
    damaged = sum(manifest.excluded.get(reason, 0) for reason in DAMAGE)
    total = damaged + table.num_rows
    rows: list[tuple[Any, ...]] = [(split, counts.get(split, 0), None) for split in splits]
    rows.append((f"{damaged} of {total} items", None, damaged / max(total, 1)))
    frame = pd.DataFrame(rows, columns=["id", "rows", "damaged"])
    return frame, {
        NO_EMPTY_SPLIT: gxe.ExpectColumnValuesToBeBetween(column="rows", min_value=1),
        "at most half of the source is damaged": gxe.ExpectColumnValuesToBeBetween(
            column="damaged", max_value=MAX_DAMAGED_SHARE
        ),
    }


def _rows_suite(table: pa.Table) -> tuple[pd.DataFrame, Suite]:
    frame = table.select(["id", "patient", "split"]).to_pandas().fillna("").astype(object)
    frame["patient_splits"] = frame.groupby("patient")["split"].transform("nunique")
    frame["views"] = _views(table)
    frame[["has_content", "known_states"]] = [
        (
            bool(row["labels"] or (row["report"] or "").strip() or (row["impression"] or "").strip()),
            all(state in STATES for _, state in row["labels"] or ()),
        )
        for row in _rows(table, "report", "impression", "labels")
    ]
    return frame, {
        "every row has an id": _not_blank("id"),
        "ids are unique": gxe.ExpectColumnValuesToBeUnique(column="id"),
        "every row has a patient": _not_blank("patient"),
        "splits are train, val or test": _one_of("split", list(SPLITS)),
        "no patient is in two splits": gxe.ExpectColumnValuesToBeBetween(column="patient_splits", max_value=1),
        "every row has one image of one or both views": _one_of("views", [*VIEWS, "+".join(VIEWS)]),
        "every row has a report or labels": _one_of("has_content", [True]),
        "labels are present, absent or uncertain": _one_of("known_states", [True]),
    }


def _images_suite(table: pa.Table, workspace: Workspace) -> tuple[pd.DataFrame, Suite]:
    images = [
        (row["id"], row["split"], image["uri"], image["sha256"])
        for row in _rows(table, "id", "split", "images")
        for image in row["images"] or ()
    ]
    facts = scan_images((uri for _, _, uri, _ in images), workspace)
    rows = [
        (id, split, hash(facts[uri].signature or uri), not facts[uri].problem, facts[uri].sha256 in ("", sha256))
        for id, split, uri, sha256 in images
    ]
    frame = pd.DataFrame(rows, columns=["id", "split", "pixels", "readable", "unchanged"])
    frame["image_splits"] = frame.groupby("pixels")["split"].transform("nunique")
    return frame, {
        "images are readable": _one_of("readable", [True]),
        "images are unchanged since ingestion": _one_of("unchanged", [True]),
        "no image is in two splits": gxe.ExpectColumnValuesToBeBetween(column="image_splits", max_value=1),
    }


def _views(table: pa.Table) -> list[str]:
    return ["+".join(str(image["view"]) for image in row["images"] or ()) for row in _rows(table, "images")]


def _rows(table: pa.Table, *columns: str) -> Iterator[dict[str, Any]]:
    return (row for batch in table.select(columns).to_batches(BATCH_ROWS) for row in batch.to_pylist())


def _one_of(column: str, values: list[Any]) -> gxe.Expectation:
    return gxe.ExpectColumnValuesToBeInSet(column=column, value_set=values)


def _not_blank(column: str) -> gxe.Expectation:
    return gxe.ExpectColumnValuesToMatchRegex(column=column, regex=r"\S")
