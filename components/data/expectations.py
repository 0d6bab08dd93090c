"""Running Great Expectations on a frame, and reading a user's own expectations.

Results go to MLflow and Prefect, so nothing that is kept of them holds a cell's value.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import great_expectations as gx
import pandas as pd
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
from glve_cedt.components.data.tables.table_files import read_text
from glve_cedt.infra.config.names import one_of
from glve_cedt.infra.errors import InputError, one_line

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
