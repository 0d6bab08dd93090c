"""Checking a manifest with Great Expectations suites before anything is trained on it.

Expectations give wrong answers on list columns and pass on empty tables, so the manifest is first laid out as
flat frames, and the counts are expectations of their own.
"""

from dataclasses import asdict, dataclass
from typing import Any

import great_expectations as gx
import great_expectations.expectations as gxe
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)

from glve_cedt.components.data.images.scan import scan_images
from glve_cedt.components.data.manifest import schema_of
from glve_cedt.components.data.records import NIH_LABELS, SPLITS, VIEWS, Manifest
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.workspace import Workspace

FORMAT_VERSION = 1
EXAMPLES = 5
DAMAGE = ("unreadable image", "unreadable report", "unknown label")
MAX_DAMAGED_SHARE = 0.5

Suite = dict[str, gxe.Expectation]  # by what it asks for, in words


@dataclass(frozen=True)
class Check:
    name: str
    expectation: str
    success: bool
    failures: int
    examples: tuple[str, ...]  # ids, never values: a value may be a report


@dataclass(frozen=True)
class Validation:
    manifest: Manifest
    checks: tuple[Check, ...]

    @property
    def success(self) -> bool:
        return all(check.success for check in self.checks)

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "dataset": self.manifest.dataset,
            "fingerprint": self.manifest.fingerprint,
            "success": self.success,
            "checks": [asdict(check) | {"examples": list(check.examples)} for check in self.checks],
        }

    def raise_if_failed(self) -> None:
        failed = [
            f'"{check.name}" ({check.expectation}) fails'
            + (f" for {check.failures}: {', '.join(check.examples)}" if check.examples else "")
            + (", ..." if check.examples and check.failures > len(check.examples) else "")
            for check in self.checks
            if not check.success
        ]
        if failed:
            few = not all(self.manifest.splits.values())
            way_out = "Add patients, or give the split yourself" if few else "Correct the source and run again"
            raise InputError(
                f"The {self.manifest.dataset} data in {self.manifest.path} failed validation: {'; '.join(failed)}. "
                f"{way_out}."
            )


def validate(manifest: Manifest, workspace: Workspace) -> Validation:
    table = pq.read_table(manifest.path)
    checks = _run("schema", *_schema_suite(table, manifest))
    if all(check.success for check in checks):
        checks += _run("counts", *_counts_suite(table, manifest))
        if table.num_rows:
            checks += _run("rows", *_rows_suite(table, manifest))
            checks += _run("images", *_images_suite(table, workspace))
    return Validation(manifest, tuple(checks))


def _schema_suite(table: pa.Table, manifest: Manifest) -> tuple[pd.DataFrame, Suite]:
    expected = schema_of(manifest.dataset)
    found = {field.name: field.type for field in table.schema}
    frame = pd.DataFrame({"id": expected.names, "typed": [found.get(field.name) == field.type for field in expected]})
    return frame, {"every column is there with its type": _one_of("typed", [True])}


def _counts_suite(table: pa.Table, manifest: Manifest) -> tuple[pd.DataFrame, Suite]:
    counts = table["split"].to_pandas().value_counts()
    damaged = sum(manifest.excluded.get(reason, 0) for reason in DAMAGE)
    frame = pd.DataFrame(
        {
            "id": [*SPLITS, f"{damaged} of {damaged + table.num_rows} items"],
            "rows": [*(counts.get(split, 0) for split in SPLITS), None],
            "damaged": [*(None for _ in SPLITS), damaged / (damaged + table.num_rows or 1)],
        }
    )
    return frame, {
        "no split is empty": gxe.ExpectColumnValuesToBeBetween(column="rows", min_value=1),
        "at most half of the source is damaged": gxe.ExpectColumnValuesToBeBetween(
            column="damaged", max_value=MAX_DAMAGED_SHARE
        ),
    }


def _rows_suite(table: pa.Table, manifest: Manifest) -> tuple[pd.DataFrame, Suite]:
    frame = table.select(["id", "patient", "split"]).to_pandas().fillna("").astype(object)
    frame["patient_splits"] = frame.groupby("patient")["split"].transform("nunique")
    frame["views"] = ["+".join(str(image["view"]) for image in images or ()) for images in table["images"].to_pylist()]
    suite = {
        "every row has an id": _not_blank("id"),
        "ids are unique": gxe.ExpectColumnValuesToBeUnique(column="id"),
        "every row has a patient": _not_blank("patient"),
        "splits are train, val or test": _one_of("split", list(SPLITS)),
        "no patient is in two splits": gxe.ExpectColumnValuesToBeBetween(column="patient_splits", max_value=1),
        "every row has one image of one or both views": _one_of("views", [*VIEWS, "+".join(VIEWS)]),
    }
    if manifest.dataset == "chestxray14":
        frame["labels"] = ["".join(f"{value}," for value in labels or ()) for labels in table["labels"].to_pylist()]
        pattern = f"^(?:[01],){{{len(NIH_LABELS)}}}$"
        suite["labels are 14 values of 0 or 1"] = gxe.ExpectColumnValuesToMatchRegex(column="labels", regex=pattern)
    else:
        frame["report"] = table["report"].to_pandas().fillna("").astype(object)
        suite["reports are not empty"] = _not_blank("report")
    return frame, suite


def _images_suite(table: pa.Table, workspace: Workspace) -> tuple[pd.DataFrame, Suite]:
    rows = table.select(["id", "split", "images"]).to_pylist()
    images = [(row, image) for row in rows for image in row["images"] or ()]
    facts = scan_images((image["uri"] for _, image in images), workspace)
    frame = pd.DataFrame(
        [
            (row["id"], row["split"], now.pixels or image["uri"], not now.problem, now.sha256 in ("", image["sha256"]))
            for row, image in images
            for now in [facts[image["uri"]]]
        ],
        columns=["id", "split", "pixels", "readable", "unchanged"],
    )
    frame["image_splits"] = frame.groupby("pixels")["split"].transform("nunique")
    return frame, {
        "images are readable": _one_of("readable", [True]),
        "images are unchanged since ingestion": _one_of("unchanged", [True]),
        "no image is in two splits": gxe.ExpectColumnValuesToBeBetween(column="image_splits", max_value=1),
    }


def _one_of(column: str, values: list[Any]) -> gxe.Expectation:
    return gxe.ExpectColumnValuesToBeInSet(column=column, value_set=values)


def _not_blank(column: str) -> gxe.Expectation:
    return gxe.ExpectColumnValuesToMatchRegex(column=column, regex=r"\S")


def _run(name: str, frame: pd.DataFrame, suite: Suite) -> list[Check]:
    # No Data Docs: they would hold report text, and be written outside the workspace.
    stores = InMemoryStoreBackendDefaults(init_temp_docs_sites=False)
    project = DataContextConfig(store_backend_defaults=stores, progress_bars=ProgressBarsConfig(globally=False))
    context = gx.get_context(project_config=project, mode="ephemeral")
    asset = context.data_sources.add_pandas(name).add_dataframe_asset(name)
    batch = asset.add_batch_definition_whole_dataframe(name).get_batch({"dataframe": frame})
    for wording, expectation in suite.items():
        expectation.meta = {"name": wording}
    outcome = batch.validate(
        gx.ExpectationSuite(name, expectations=list(suite.values())),
        result_format={"result_format": "SUMMARY", "partial_unexpected_count": EXAMPLES},
    )
    checks = {}
    for result in outcome.results:
        config: Any = result.expectation_config
        ids = frame["id"].loc[result.result.get("partial_unexpected_index_list") or []]
        failures = int(result.result.get("unexpected_count") or 0)
        wording = config.meta["name"]
        checks[wording] = Check(wording, config.type, bool(result.success), failures, tuple(ids))
    return [checks[wording] for wording in suite]
