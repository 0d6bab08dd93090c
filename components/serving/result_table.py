"""Many studies' predictions as one table: CSV, Parquet or JSON Lines."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from glve_cedt.components.data.report_output import write_csv
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import atomic

SUFFIXES = (".csv", ".parquet", ".jsonl")


def check_target(path: Path, source: Path | None, suffixes: Sequence[str] = SUFFIXES) -> None:
    """Before hours go into the predictions."""
    if path.suffix.lower() not in suffixes:
        endings = " or ".join(", ".join(suffixes).rsplit(", ", 1))
        raise InputError(f"{path}: the output's name must end in {endings}.")
    if source and path.exists() and source.exists() and path.samefile(source):
        raise InputError(f"The output {path} is the table of studies itself. Name another file.")
    nearest = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"The output {path} can't be written. Name a file in a folder that you may write to.")


def write_results(path: Path, results: Sequence[Mapping[str, Any]], findings: Sequence[str]) -> None:
    """Each result is a study's JSON, with its `id`, or only its `id` and an `error`."""
    columns = [(name, key) for name in findings for key in ("probability", "state")]
    rows = [
        {"id": one["id"], "report": one.get("report"), "warnings": one.get("warnings", []), "error": one.get("error")}
        | {f"{name}_{key}": one.get("assessment", {}).get(name, {}).get(key) for name, key in columns}
        for one in results
    ]
    if path.suffix.lower() == ".csv":
        write_csv(path, [list(rows[0]), *(list(map(_cell, row.values())) for row in rows)])
        return
    with atomic(path) as partial:
        if path.suffix.lower() == ".jsonl":
            partial.write_text("".join(f"{json.dumps(row)}\n" for row in rows), encoding="utf-8")
        else:
            _write_parquet(partial, rows)


def _cell(value: object) -> str:
    return " ".join(value) if isinstance(value, list) else "" if value is None else str(value)


def _write_parquet(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = {name: pa.float64() if name.endswith("_probability") else pa.string() for name in rows[0]}
    pq.write_table(pa.Table.from_pylist(rows, pa.schema(types | {"warnings": pa.list_(pa.string())})), path)
