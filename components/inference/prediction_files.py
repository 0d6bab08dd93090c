"""A step's predictions on disk. A model version doesn't carry this module, so it needs no library for tables."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from glve_cedt.components.data.table_io import write_reports
from glve_cedt.components.inference.prediction import Prediction, Sections, reports_by_id

REPORTS_FILE, PREDICTIONS_FILE = "reports.csv", "predictions.parquet"


def write_predictions(folder: Path, predictions: Sequence[Prediction]) -> None:
    """As PREDICTIONS_FILE, and as REPORTS_FILE for users."""
    schema = {
        **dict.fromkeys(("id", "model", "style", "report"), pa.string()),
        "probabilities": pa.map_(pa.string(), pa.float64()),
        "states": pa.map_(pa.string(), pa.string()),
        "features": pa.list_(pa.float32()),
        **dict.fromkeys(("unverified", "withheld", "warnings", "unread"), pa.list_(pa.string())),
        "sections": pa.struct(dict.fromkeys(Sections.__annotations__, pa.string())),
        "drafted": pa.int32(),
    }
    write_reports(folder / REPORTS_FILE, reports_by_id(list(predictions)))
    pq.write_table(pa.Table.from_pylist(list(map(vars, predictions)), pa.schema(schema)), folder / PREDICTIONS_FILE)


def read_predictions(folder: Path) -> list[Prediction]:
    table = pq.read_table(folder / PREDICTIONS_FILE)
    rows = table.drop_columns("features").to_pylist()
    for row, features in zip(rows, table["features"].to_numpy(), strict=True):
        row.update(probabilities=dict(row["probabilities"]), states=dict(row["states"]), features=features)
    return [Prediction(**row) for row in rows]
