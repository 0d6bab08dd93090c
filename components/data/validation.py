"""Checking a manifest with Great Expectations, by our suites and a user's own, before anything is trained on it.

Expectations give wrong answers on list columns and pass on empty tables, so the manifest is first laid out as
flat frames, and the counts are expectations of their own. Results go to MLflow and Prefect, so nothing that is kept
of them holds a cell's value.
"""

import logging
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import great_expectations as gx
import great_expectations.expectations as gxe
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)
from great_expectations.expectations import Expectation
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration
from great_expectations.expectations.metadata_types import FailureSeverity

from glve_cedt.components.data.data_source import KINDS
from glve_cedt.components.data.file_formats import read_text
from glve_cedt.components.data.images.scan import scan_images
from glve_cedt.components.data.manifest import BATCH_ROWS, SCHEMA
from glve_cedt.components.data.records import SPLITS, STATES, VIEWS, Manifest
from glve_cedt.infra.errors import InputError, one_line, one_of
from glve_cedt.infra.storage.workspace import Workspace

EXAMPLES = 5
MAX_EXPECTATIONS = 200
ABOUT_A_PATIENT = ("id", "patient", "report", "impression", "indication", "date")  # columns
OF_AN_ENTRY = ("type", "kwargs", "name", "datasets", "severity", "meta", "id", "description", "notes")
FORM = "Write a list, each entry with a `type`, such as expect_column_values_to_be_between, and its `kwargs`."

Suite = dict[str, Expectation]  # by the check's name, which is a sentence


@dataclass(frozen=True)
class Check:
    name: str
    expectation: str
    success: bool
    failures: int
    examples: tuple[str, ...]  # ids, never values: a value may be a report
    bound: str
    observed: str
    stops: bool  # a failure ends the run. Otherwise it is a warning.
    result: dict[str, Any] = field(repr=False)  # the library's own

    @property
    def outcome(self) -> str:
        if self.success:
            return "passed"
        return "FAILED" if self.stops else "warning"

    def failure_text(self) -> str:
        text = f'"{self.name}" ({self.expectation}) fails'
        if not self.examples:
            return f"{text}: it expects {self.bound}, and finds {self.observed}"
        more = ", ..." if self.failures > len(self.examples) else ""
        return f"{text} for {self.failures}: {', '.join(self.examples)}{more}"


class OwnExpectation(NamedTuple):
    name: str
    expectation: Expectation
    datasets: Collection[str]  # the kinds that it is for. Without any, it is for all.


def read_expectations(path: Path) -> list[OwnExpectation]:
    """A list in YAML or JSON, or a suite as Great Expectations saves it."""
    try:
        document = yaml.safe_load(read_text(path).expandtabs(2))
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not YAML or JSON: {one_line(error)}") from None
    entries = document.get("expectations") if isinstance(document, dict) else document
    if not (isinstance(entries, list) and 0 < len(entries) <= MAX_EXPECTATIONS):
        raise InputError(f"{path} needs between 1 and {MAX_EXPECTATIONS} expectations. {FORM}")
    own = []
    for number, entry in enumerate(entries, start=1):
        try:
            own.append(_own(entry))
        except (InputError, gx.exceptions.GreatExpectationsError, ValueError, TypeError) as error:
            cause = one_line(error.__cause__ or error).rstrip(".?")
            raise InputError(f"{path}, expectation {number}: {cause}. {FORM}") from None
    return own


def _own(entry: Any) -> OwnExpectation:
    if not isinstance(entry, dict):
        raise InputError("it has no keys")
    entry = {one_of(key, OF_AN_ENTRY, "key"): value for key, value in entry.items()}
    kind, arguments = str(entry.get("type")).strip().lower(), entry.get("kwargs") or {}
    severity = FailureSeverity(
        one_of(entry.get("severity") or "critical", [level.value for level in FailureSeverity], "severity")
    )
    expectation = ExpectationConfiguration(kind, arguments, severity=severity).to_domain_obj()
    typed = entry.get("datasets") or []
    datasets = [one_of(name, KINDS, "data set") for name in (typed.split(",") if isinstance(typed, str) else typed)]
    usual_name = f"{arguments.get('column', 'table')}: {kind.removeprefix('expect_').replace('_', ' ')}"
    return OwnExpectation(str(entry.get("name") or entry.get("description") or usual_name), expectation, datasets)


def run_suite(name: str, frame: pd.DataFrame, suite: Suite, with_ranges: bool = True) -> list[Check]:
    """`with_ranges` shows a column's least and greatest value. Turn it off where those may be a patient's."""
    # No Data Docs: they would hold report text, and be written outside the workspace.
    stores = InMemoryStoreBackendDefaults(init_temp_docs_sites=False)
    project = DataContextConfig(store_backend_defaults=stores, progress_bars=ProgressBarsConfig(globally=False))
    context = gx.get_context(project_config=project, mode="ephemeral")
    asset = context.data_sources.add_pandas(name).add_dataframe_asset(name)
    batch = asset.add_batch_definition_whole_dataframe(name).get_batch({"dataframe": frame})
    named = [expectation.copy(update={"meta": {"name": wording}}) for wording, expectation in suite.items()]
    outcome = batch.validate(
        gx.ExpectationSuite(name, expectations=named),
        result_format={"result_format": "SUMMARY", "partial_unexpected_count": EXAMPLES},
    )
    checks = [_check(result, frame, with_ranges) for result in outcome.results]
    return sorted(checks, key=lambda check: list(suite).index(check.name))


def _check(result: Any, frame: pd.DataFrame, with_range: bool) -> Check:
    config = result.expectation_config.to_json_dict()
    config["kwargs"] = arguments = _without_values(config["kwargs"])
    figures = {key: value for key, value in result.to_json_dict()["result"].items() if isinstance(value, int | float)}
    ids = frame["id"].loc[result.result.get("partial_unexpected_index_list") or []]
    observed = _observed(figures) if result.result else "nothing: it doesn't apply to such a column"
    if with_range and arguments.keys() & {"min_value", "max_value"} and frame[arguments["column"]].notna().any():
        least, greatest = map(_number, frame[arguments["column"]].agg(["min", "max"]))
        observed = least if least == greatest else f"{least} to {greatest}"
    return Check(
        name=config["meta"]["name"],
        expectation=config["type"],
        success=bool(result.success),
        failures=int(figures.get("unexpected_count", 0)),
        examples=tuple(ids),
        bound=_bound(arguments),
        observed=observed,
        stops=config.get("severity", "critical") == "critical",
        result={"success": bool(result.success), "expectation_config": config, "result": figures},
    )


def _without_values(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Replace a list of private values, such as the patients who have opted out, by its length."""
    is_private = any(arguments.get(key) in ABOUT_A_PATIENT for key in ("column", "column_A", "column_B"))
    return {
        key: f"of {len(value)} values" if is_private and isinstance(value, list) else value
        for key, value in arguments.items()
        if key != "batch_id"
    }


def _bound(arguments: Mapping[str, Any]) -> str:
    def shown(value: object) -> str:
        if isinstance(value, list):
            return ", ".join(map(shown, value))
        return _number(value) if isinstance(value, float) else str(value)

    wordings = {
        "min_value": "above" if arguments.get("strict_min") else "at least",
        "max_value": "below" if arguments.get("strict_max") else "at most",
        "value_set": "the set",
        "regex": "the pattern",
    }
    unsaid = ("column", "strict_min", "strict_max", "mostly")
    given = {key: value for key, value in arguments.items() if key not in unsaid and value != [True]}
    bound = "; ".join(f"{wordings.get(key, key)} {shown(value)}" for key, value in given.items())[:200]
    if "mostly" in arguments:
        return f"{bound or 'met'} for {_number(100 * arguments['mostly'])} % of the values"
    return bound or "no exception"


def _observed(figures: Mapping[str, float]) -> str:
    if "unexpected_count" in figures and "element_count" in figures:
        known = figures["element_count"] - figures.get("missing_count", 0)
        return f"{figures['unexpected_count']:,} of {known:,} fail" if known else "no values"
    if "observed_value" in figures:
        return _number(figures["observed_value"])
    if "unexpected_count" in figures:
        return f"{figures['unexpected_count']:,} other values"
    return "values that are not shown"


def _number(value: float) -> str:
    return str(round(value, 4)).removesuffix(".0")


FORMAT_VERSION = 1
HEADER = ("expectation", "bound", "observed", "outcome")
DAMAGE = ("unreadable image", "unreadable report", "unknown label")
MAX_DAMAGED_SHARE = 0.5
NO_EMPTY_SPLIT = "no split is empty"
OWN_COLUMNS = [*ABOUT_A_PATIENT, "split", "sex", "age", "projection", "site"]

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
            "checks": [{key: value for key, value in vars(check).items() if key != "result"} for check in self.checks],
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
