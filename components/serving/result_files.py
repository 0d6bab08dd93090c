"""Files of many studies' predictions: a table in CSV, Parquet or JSON Lines, and the ReXrank leaderboard's file.

The leaderboard gives a model that file, and gets it back with a prediction in each study.
"""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from glve_cedt.components.data.datasets.parsed import ImageFile
from glve_cedt.components.data.file_formats import read_json
from glve_cedt.components.data.images.dicom_headers import StudyFacts, read_header
from glve_cedt.components.data.images.loading import PICTURE_SUFFIXES
from glve_cedt.components.data.images.views import view_named
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.data.table_io import has_columns, read_cells, unescaped, write_csv
from glve_cedt.components.serving.given_studies import GivenStudy, Studies
from glve_cedt.components.text.wording import listed
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import atomic, printable

SUFFIXES = (".csv", ".parquet", ".jsonl")
COLUMNS = ("id", "report", "warnings", "error")  # that every release has written


def check_target(path: Path, source: Path | None, suffixes: Sequence[str] = SUFFIXES) -> None:
    """Refuse an output that can't or mustn't be written, before hours go into the predictions."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the output's name must end in {listed(suffixes, 'or')}.")
    if source and path.exists() and source.exists() and path.samefile(source):
        raise InputError(f"The output {path} is the table of studies itself. Name another file.")
    nearest = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"The output {path} can't be written. Name a file in a folder that you may write to.")
    if path.suffix.lower() in SUFFIXES and path.is_file() and path.stat().st_size and not _is_result_table(path):
        raise InputError(f"The output {path} exists, and is not a table that `glve predict` wrote. Name another file.")


def result_row(
    result: Mapping[str, Any], study: GivenStudy, facts: StudyFacts, model: str, findings: Sequence[str]
) -> dict[str, Any]:
    """From a study's JSON, or its `id` and an `error`."""
    error, assessment = result.get("error"), result.get("assessment", {})
    row = {
        "id": result["id"],
        "report": result.get("report"),
        "warnings": [_without_dicom_paths(warning, study) for warning in result.get("warnings", [])],
        "error": _without_dicom_paths(error, study) if error else None,
        "model": printable(model),
        "views": " and ".join(view["view"] for view in result.get("views", [])) or None,
        **{name: printable(getattr(facts, name)) or None for name in ("accession", "date", "station")},
        "unverified": [name for name, assessed in assessment.items() if not assessed["verified"]],
        "withheld": result.get("withheld", []),
    }
    return row | {
        f"{name}_{key}": assessment.get(name, {}).get(key) for name in findings for key in ("probability", "state")
    }


def write_results(path: Path, rows: Sequence[Mapping[str, Any]], keep_earlier: bool = False) -> None:
    """With `keep_earlier`, the table's rows stay, but for a repeat of a new one and an error that was tried again."""
    if keep_earlier and path.is_file() and path.stat().st_size:
        ids, new = {row["id"] for row in rows}, set(map(_content, rows))
        earlier = (
            row
            for row in _read_results(path, rows[0])
            if not (row["error"] and row["id"] in ids) and _content(row) not in new
        )
        rows = [*earlier, *rows]
    columns = list(dict.fromkeys(name for row in rows for name in row))  # versions may differ in their findings
    if path.suffix.lower() == ".csv":
        write_csv(path, [columns, *([_cell(row.get(name)) for name in columns] for row in rows)])
    elif path.suffix.lower() == ".jsonl":
        with atomic(path) as partial:
            partial.write_text("".join(f"{json.dumps(row)}\n" for row in rows), encoding="utf-8")
    else:
        import pyarrow as pa
        import pyarrow.parquet as pq

        types = {name: pa.float64() if name.endswith("_probability") else pa.string() for name in columns}
        lists = dict.fromkeys(("warnings", "unverified", "withheld"), pa.list_(pa.string()))
        with atomic(path) as partial:
            pq.write_table(pa.Table.from_pylist(rows, pa.schema(types | lists)), partial)


def _read_results(path: Path, columns: Collection[str]) -> list[dict[str, Any]]:
    if path.suffix.lower() == ".csv":
        rows = read_cells(path, COLUMNS, columns)
        return [{title: unescaped(cell) for title, cell in row.items()} for row in rows]
    if path.suffix.lower() == ".jsonl":
        return read_json(path, lines=True)
    import pyarrow.parquet as pq

    return pq.read_table(path).to_pylist()


def _content(row: Mapping[str, Any]) -> frozenset[tuple[str, str]]:
    return frozenset((name, _cell(value).strip()) for name, value in row.items() if _cell(value))


def _without_dicom_paths(message: str, study: GivenStudy) -> str:
    return study.without_paths(message, "DICOM file", _is_dicom)


def _is_dicom(path: Path) -> bool:
    """A missing file is judged by its name."""
    return bool(read_header(path)) if path.is_file() else path.suffix.lower() not in PICTURE_SUFFIXES


def _is_result_table(path: Path) -> bool:
    if path.suffix.lower() == ".csv":
        return has_columns(path, dict.fromkeys(COLUMNS, ()))
    try:
        if path.suffix.lower() == ".jsonl":
            with path.open("rb") as file:
                return set(COLUMNS) <= set(json.loads(file.readline()))
        import pyarrow.parquet as pq

        return set(COLUMNS) <= set(pq.read_schema(path).names)
    except (ValueError, TypeError):
        return False


def _cell(value: object) -> str:
    if isinstance(value, list):
        return " ".join(value)
    return "" if value is None else str(value)


Document = dict[str, dict[str, Any]]  # by the studies' ids


def read_rexrank(path: Path, root: Path) -> tuple[Document, Studies]:
    """Only a study's images are used, and never its reference, which the file holds too."""
    document = read_json(path)
    entries = document.values() if isinstance(document, dict) else ()
    if not entries or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"{path} is not in ReXrank's form: one object, with a study and its image_path under each id.")
    studies = {id: GivenStudy.checked(_images(study, root)) for id, study in document.items()}
    if all(study.error for study in studies.values()):
        raise InputError(f"No study of {path} has its images under {root}: {next(iter(studies.values())).error}")
    return document, studies


def write_rexrank(path: Path, document: Document, reports: Mapping[str, str]) -> None:
    """Add each study's prediction. Everything else is written as it was read, including a bare NaN."""
    predicted = {id: study | {"model_prediction": reports[id]} for id, study in document.items()}
    with atomic(path) as partial:
        partial.write_text(json.dumps(predicted, indent=1), encoding="utf-8")


def _images(study: Mapping[str, Any], root: Path) -> list[ImageFile]:
    """The key image, and one of another view. A path may start with a slash, and still lies under the root."""
    paths, views = _texts(study.get("image_path")), _texts(study.get("frontal_lateral"))
    stated = dict(zip(paths, map(view_named, views), strict=False)) if len(views) == len(paths) else {}
    ordered = list(filter(None, dict.fromkeys([*_texts(study.get("key_image_path")), *paths])))
    first_view = stated.get(ordered[0]) if ordered else None
    others = sorted(ordered[1:], key=lambda path: (stated.get(path) == first_view, not stated.get(path)))
    chosen = [*ordered[:1], *others][: len(VIEWS)]
    return [ImageFile(str(root / path.lstrip("/")), stated.get(path, "")) for path in chosen]


def _texts(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [item if isinstance(item, str) else "" for item in items]
