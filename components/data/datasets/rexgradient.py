"""ReXGradient-160K: reports in sections, for studies from many sites."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from glve_cedt.components.data.cells import age_in_years, iso_date, sex_named
from glve_cedt.components.data.datasets.listing import open_source
from glve_cedt.components.data.datasets.parsed import ImageRow, ParsedSource
from glve_cedt.components.data.file_formats import json_text, read_json
from glve_cedt.components.data.records import DataSource, Study
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.workspace import Workspace

HOME = "https://huggingface.co/datasets/rajpurkarlab/ReXGradient-160K"
SPLITS = {"train": "train", "valid": "val", "test": "test"}
TABLE = "{}_metadata_view_position"
UNPACKING = f"Fetch deid_png.part00 to 09 from {HOME}, and unpack them there: cat deid_png.part* | tar --zstd -x"


def read(given: DataSource, workspace: Workspace) -> ParsedSource:
    source = open_source(given.address, workspace)
    tables = {split: source.named(TABLE.format(name), (".json",)) for name, split in SPLITS.items()}
    # The CSV tables have no image paths, so a split with a CSV table and no JSON file would be lost silently.
    absent = [name for name, split in SPLITS.items() if not tables[split]]
    lacking = [name for name in absent if source.named(f"{name}_metadata") or len(absent) == len(SPLITS)]
    if lacking:
        files = ", ".join(f"metadata/{TABLE.format(name)}.json" for name in lacking)
        raise InputError(f"{source.name} lacks {files}, with the reports and image paths. Fetch from {HOME}.")
    find = source.image_finder(3, UNPACKING)
    parsed = ParsedSource(published_split=True, synthetic=source.synthetic, whole_reports=True)
    parsed.add_image_rows((row for split, table in tables.items() if table for row in _rows(table, split)), find)
    return parsed


def _rows(table: Path, split: str) -> Iterator[ImageRow]:
    document = read_json(table)
    try:
        for id, record in document.items():
            study = Study(
                id,
                json_text(record["PatientID"]),
                split,
                report=json_text(record["Findings"]),
                impression=json_text(record["Impression"]),
                indication=json_text(record.get("Indication")),
                sex=sex_named(json_text(record.get("PatientSex"))),
                age=age_in_years(json_text(record.get("PatientAge"))),
                date=iso_date(json_text(record.get("StudyDate"))),
            )
            for path, view in zip_longest(record["ImagePath"] or [""], record.get("ImageViewPosition") or ()):
                yield ImageRow(study, json_text(path), json_text(view), json_text(path))
    except (AttributeError, KeyError, TypeError) as error:
        fault = f"has a study without {error}" if isinstance(error, KeyError) else "doesn't map ids to studies"
        raise InputError(f"{table} {fault}. Fetch it again from {HOME}.") from error
