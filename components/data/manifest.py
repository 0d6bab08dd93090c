"""Manifests: one immutable Parquet file of what was kept, and beside it one of what was excluded."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from glve_cedt.components.data.records import (
    ABSENT,
    NIH_LABELS,
    PRESENT,
    SPLITS,
    STUDY_FIELDS,
    Box,
    Exclusion,
    ImageRef,
    Manifest,
    Study,
    as_labels,
    interned,
)
from glve_cedt.components.text.labeller.labels import states
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import atomic, digest
from glve_cedt.infra.storage.workspace import Workspace

FORMAT_VERSION = 3
METADATA_KEY = b"glve"
BATCH_ROWS = 8192
LABEL_COLUMNS = ("labels", "report_labels", "impression_labels")

_TEXT = pa.string()
_IMAGE = pa.struct([("uri", _TEXT), ("view", _TEXT), ("sha256", _TEXT), ("signature", pa.binary())])
_BOX = pa.struct([("label", _TEXT), *((side, pa.float64()) for side in ("left", "top", "right", "bottom"))])
SCHEMA = pa.schema(
    {
        **dict.fromkeys(("id", "patient", "split"), _TEXT),
        "images": pa.list_(_IMAGE),
        **dict.fromkeys(("report", "impression", "indication"), _TEXT),
        "mesh": pa.list_(_TEXT),
        **dict.fromkeys(LABEL_COLUMNS, pa.map_(_TEXT, _TEXT)),
        "boxes": pa.list_(_BOX),
        "age": pa.float64(),
        **dict.fromkeys(("sex", "projection", "date", "site", "dataset"), _TEXT),
    }
)
EXCLUDED_SCHEMA = pa.schema(dict.fromkeys(("id", "reason", "detail"), _TEXT))


def excluded_path(manifest_path: Path) -> Path:
    return manifest_path.with_suffix(".excluded.parquet")


def write_manifest(
    dataset: str,
    records: Sequence[Study],
    excluded: Sequence[Exclusion],
    workspace: Workspace,
    published_split: bool = False,
    synthetic: bool = False,
    counts: Mapping[str, int] | None = None,
) -> Manifest:
    """The file is named by the fingerprint and a hash of all other fields, so moved data gets a new file."""
    records = sorted(records, key=lambda record: record.id)
    excluded = sorted(excluded, key=lambda item: (item.id, item.reason, item.detail))
    content = hashlib.sha256(json.dumps([dataset, published_split, synthetic]).encode())
    derived = hashlib.sha256()
    by_split: defaultdict[str, Any] = defaultdict(hashlib.sha256)
    for row in map(_row, records):
        # Fields that depend on the files' location, or on this release's code, stay out of the fingerprint.
        labels = json.dumps([row.pop("report_labels"), row.pop("impression_labels")]).encode()
        derived.update(labels)
        for image in row["images"]:
            derived.update(json.dumps(image.pop("uri")).encode() + image.pop("signature"))
        given = json.dumps(row).encode()
        content.update(given)
        by_split[row["split"]].update(given + labels)
    fingerprint = content.hexdigest()[:16]
    rest = digest(FORMAT_VERSION, derived.hexdigest(), counts, [vars(item) for item in excluded])[:8]
    path = workspace.manifests / f"{dataset}-{fingerprint}-{rest}.parquet"

    # The manifest is written last: once it exists, so does its companion.
    if not excluded_path(path).exists():
        _write(excluded_path(path), EXCLUDED_SCHEMA, map(vars, excluded), {})
    if not path.exists():
        splits = Counter(record.split for record in records)
        summary = {
            "dataset": dataset,
            "fingerprint": fingerprint,
            "rows": len(records),
            "splits": {split: splits[split] for split in SPLITS},
            "excluded": dict(Counter(item.reason for item in excluded).most_common()),
            "published_split": published_split,
            "synthetic": synthetic,
            "counts": counts or {},
            "split_fingerprints": {split: hashed.hexdigest()[:16] for split, hashed in by_split.items()},
        }
        _write(path, SCHEMA, map(_row, records), summary)
    return read_manifest(path)


def read_manifest(path: Path | str) -> Manifest:
    path = Path(path).resolve()
    try:
        summary = json.loads(pq.read_schema(path).metadata[METADATA_KEY])
        version = summary.pop("format_version")
        if version <= FORMAT_VERSION:
            return Manifest(path=path, **summary)
    except FileNotFoundError as error:
        raise InputError(f"{path} doesn't exist. Run `glve ingest` to write a manifest.") from error
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a manifest, or is damaged. Remove it and run `glve ingest`.") from error
    raise InputError(f"{path} has manifest format {version}, and this glve reads {FORMAT_VERSION}. Upgrade glve.")


def read_studies(manifest: Manifest) -> list[Study]:
    rows = (row if "dataset" in row else _from_format_1(row, manifest.dataset) for row in _read(manifest.path))
    return [_study(row, manifest.split_fingerprints.get(row["split"], "")) for row in rows]


def read_report_column(manifest: Manifest) -> list[str]:
    return pq.read_table(manifest.path, columns=["report"])["report"].to_pylist()


def read_excluded(manifest: Manifest) -> list[Exclusion]:
    return [Exclusion(**row) for row in _read(excluded_path(manifest.path))]


def _study(row: dict[str, Any], origin: str) -> Study:
    row["images"] = tuple(ImageRef(**image) for image in row["images"])
    row["mesh"] = tuple(row.get("mesh", ()))
    row["boxes"] = tuple(Box(**box) for box in row.get("boxes", ()))
    row.update((name, interned(tuple(row.get(name, ())))) for name in LABEL_COLUMNS)
    study = Study(**row)
    object.__setattr__(study, "origin", origin)
    return study


def _from_format_1(row: dict[str, Any], dataset: str) -> dict[str, Any]:
    """Format 1 stores either the two sections without labels, or a 0 or 1 for each of ChestX-ray14's labels."""
    if "labels" in row:
        pairs = zip(NIH_LABELS.values(), row["labels"], strict=True)
        labels = {"labels": as_labels({name: PRESENT if value else ABSENT for name, value in pairs})}
    else:
        labels = {f"{section}_labels": as_labels(states(row[section])) for section in ("report", "impression")}
    return row | labels | {"dataset": dataset}


def _row(study: Study) -> dict[str, Any]:
    images = [{name: getattr(image, name) for name in ImageRef.__slots__} for image in study.images]
    boxes = [vars(box) for box in study.boxes]
    return {name: getattr(study, name) for name in STUDY_FIELDS} | {"images": images, "boxes": boxes}


def _write(path: Path, schema: pa.Schema, rows: Iterator[dict[str, Any]], summary: dict[str, Any]) -> None:
    schema = schema.with_metadata({METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION, **summary})})
    with atomic(path) as partial, pq.ParquetWriter(partial, schema) as writer:
        while batch := list(islice(rows, BATCH_ROWS)):
            writer.write_table(pa.Table.from_pylist(batch, schema))


def _read(path: Path) -> Iterator[dict[str, Any]]:
    try:
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches(BATCH_ROWS):
                yield from batch.to_pylist()
    except (OSError, pa.ArrowInvalid) as error:
        raise InputError(f"{path} is missing or damaged. Remove it and run `glve ingest`.") from error
