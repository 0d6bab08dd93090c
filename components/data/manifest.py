"""Manifests: one immutable Parquet file of what was kept, and beside it one of what was excluded."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from glve_cedt.components.data.records import SPLITS, Box, Exclusion, ImageRef, LabelledImage, Manifest, Study
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import atomic, digest
from glve_cedt.infra.storage.workspace import Workspace

FORMAT_VERSION = 1
METADATA_KEY = b"glve"
BATCH_ROWS = 8192

_IMAGE = pa.struct([("uri", pa.string()), ("view", pa.string()), ("sha256", pa.string())])
_BOX = pa.struct([("label", pa.string()), *((side, pa.float64()) for side in ("left", "top", "right", "bottom"))])
_KEYS = [("id", pa.string()), ("patient", pa.string()), ("split", pa.string()), ("images", pa.list_(_IMAGE))]
STUDY_SCHEMA = pa.schema(
    [*_KEYS, ("report", pa.string()), ("impression", pa.string()), ("mesh", pa.list_(pa.string()))]
)
LABELLED_SCHEMA = pa.schema([*_KEYS, ("labels", pa.list_(pa.int8())), ("boxes", pa.list_(_BOX))])
EXCLUDED_SCHEMA = pa.schema([("id", pa.string()), ("reason", pa.string()), ("detail", pa.string())])


def schema_of(dataset: str) -> pa.Schema:
    return LABELLED_SCHEMA if dataset == "chestxray14" else STUDY_SCHEMA


def excluded_path(manifest_path: Path) -> Path:
    return manifest_path.with_suffix(".excluded.parquet")


def write_manifest(
    dataset: str,
    records: Sequence[Study | LabelledImage],
    excluded: Sequence[Exclusion],
    workspace: Workspace,
    published_split: bool = False,
    synthetic: bool = False,
) -> Manifest:
    """The name holds the fingerprint and a hash of the rest, so the same data in a new place gets a new file."""
    records = sorted(records, key=lambda record: record.id)
    excluded = sorted(excluded, key=lambda item: (item.id, item.reason, item.detail))
    content = hashlib.sha256(json.dumps([dataset, published_split, synthetic]).encode())
    places = hashlib.sha256()
    for row in map(_row, records):
        places.update(json.dumps([image.pop("uri") for image in row["images"]]).encode())
        content.update(json.dumps(row, sort_keys=True).encode())
    fingerprint = content.hexdigest()[:16]
    rest = digest(FORMAT_VERSION, places.hexdigest(), [vars(item) for item in excluded])[:8]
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
        }
        _write(path, schema_of(dataset), map(_row, records), summary)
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
    if manifest.dataset == "chestxray14":
        raise InputError(f"{manifest.path} holds labelled images and no reports. Use a manifest of studies.")
    return [
        Study(images=tuple(ImageRef(**image) for image in row.pop("images")), mesh=tuple(row.pop("mesh")), **row)
        for row in _read(manifest.path)
    ]


def read_labelled_images(manifest: Manifest) -> list[LabelledImage]:
    if manifest.dataset != "chestxray14":
        raise InputError(f"{manifest.path} holds studies and no image labels. Use a ChestX-ray14 manifest.")
    return [
        LabelledImage(
            id=row["id"],
            patient=row["patient"],
            split=row["split"],
            image=ImageRef(**row["images"][0]),
            labels=tuple(row["labels"]),
            boxes=tuple(Box(**box) for box in row["boxes"]),
        )
        for row in _read(manifest.path)
    ]


def read_excluded(manifest: Manifest) -> list[Exclusion]:
    return [Exclusion(**row) for row in _read(excluded_path(manifest.path))]


def _row(record: Study | LabelledImage) -> dict[str, Any]:
    row = dict(vars(record))
    if isinstance(record, LabelledImage):
        row.update(images=[row.pop("image")], boxes=[vars(box) for box in record.boxes])
    return row | {"images": [dict(vars(image)) for image in row["images"]]}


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
