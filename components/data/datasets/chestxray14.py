"""ChestX-ray14: NIH's label table, boxes, official lists and images, in any arrangement of folders."""

import math
from collections import defaultdict
from dataclasses import astuple
from functools import lru_cache
from pathlib import Path

from glve_cedt.components.data import table_io as headers
from glve_cedt.components.data.cells import age_in_years, patient_id, projection_named, sex_named
from glve_cedt.components.data.datasets.listing import Source, best_copy, image_stem, open_source
from glve_cedt.components.data.datasets.parsed import Entry, ImageFile, ParsedSource
from glve_cedt.components.data.file_formats import read_text
from glve_cedt.components.data.images.loading import SUFFIXES
from glve_cedt.components.data.records import ABSENT, NIH_LABELS, PRESENT, Box, DataSource, Labels, Study, as_labels
from glve_cedt.components.data.splits import hash_split, read_split_table
from glve_cedt.components.data.table_io import read_table
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.downloads import LABEL_TABLE, NIH_FOLDER
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import Workspace

OFFICIAL_LISTS = ("train_val_list.txt", "test_list.txt")
BOX_GRID = 1024  # boxes are in pixels of the original images, whatever the size of this copy
LABEL_COLUMNS = {"Image Index": (), "Finding Labels": (), "patient": ("Patient ID",)}
ATTRIBUTES = {"sex": headers.SEX_HEADERS, "age": headers.AGE_HEADERS, "view": headers.VIEW_HEADERS}
BOX_COLUMNS = {"Image Index": (), "Finding Label": (), "x": ("x", "Bbox [x"), "y": (), "w": (), "h": ()}
LABELS = {label.lower(): label for label in NIH_LABELS} | {"infiltrate": "Infiltration"}


def read(given: DataSource, workspace: Workspace) -> ParsedSource:
    """`given.split` is a table, "official" or one of NIH's two lists. Without it, patients are split 7:1:2 by hash."""
    split_file = local_copy(given.split, workspace) if given.split and given.split.lower() != "official" else None
    source = open_source(given.address, workspace)
    table = source.table(LABEL_COLUMNS, names=["Data_Entry_2017_v2020", "Data_Entry_2017"])
    if not table:
        raise InputError(f"{source.name} holds no ChestX-ray14 label table. Add {LABEL_TABLE}.")
    copies = defaultdict(list)
    for path in source.ending_in(*SUFFIXES):
        copies[image_stem(path.name)].append(path)
    if not copies:
        raise InputError(
            f"{source.name} holds the label table but no images. `glve download chestxray14 DIR` gets them."
        )
    listed = _read_split(source, split_file) if given.split else {}
    boxes = _read_boxes(source)

    parsed = ParsedSource(published_split=bool(given.split), synthetic=source.synthetic)
    for row in read_table(table, LABEL_COLUMNS | ATTRIBUTES, ATTRIBUTES):
        stem = image_stem(row["Image Index"])
        name = f"{stem}.png"
        patient = patient_id(row["patient"] or stem.partition("_")[0])
        labels = _parse_labels(row["Finding Labels"])
        if stem not in copies:
            parsed.exclude(name, "image missing")
        elif labels is None:
            parsed.exclude(name, "unknown label", row["Finding Labels"])
        elif given.split and stem not in listed:
            parsed.exclude(name, "not in the split")
        else:
            by_hash = hash_split(patient, test=0) if given.split else hash_split(patient)
            part = listed.get(stem) or by_hash
            image = ImageFile(str(best_copy(copies[stem])), "frontal", projection_named(row["view"]))
            sex, age = sex_named(row["sex"]), age_in_years(row["age"])
            study = Study(name, patient, part, labels=labels, boxes=boxes.get(stem, ()), sex=sex, age=age)
            parsed.entries.append(Entry(study, (image,)))
    return parsed


def _label(word: str) -> str | None:
    return LABELS.get("_".join(word.lower().split()))


@lru_cache(maxsize=4096)
def _parse_labels(cell: str) -> Labels | None:
    is_normal = cell.lower().replace("_", " ").split() == ["no", "finding"]
    named = set() if is_normal else {_label(word) for word in cell.split("|")}
    states = {name: PRESENT if label in named else ABSENT for label, name in NIH_LABELS.items()}
    return None if None in named else as_labels(states)


def _read_split(source: Source, split_file: Path | None) -> dict[str, str]:
    """Each listed image's split. It is "" on NIH's joint list, whose patients go 7:1 to training and validation."""
    if split_file and split_file.name.lower() not in OFFICIAL_LISTS:
        return {image_stem(name): part for name, part in read_split_table(split_file).items()}
    holder = Source(str(split_file.parent), list(split_file.parent.iterdir())) if split_file else source
    listed: dict[str, str] = {}
    for name, part in zip(OFFICIAL_LISTS, ("", "test"), strict=True):
        path = holder.only([path for path in holder.files if path.name.lower() == name])
        if not path:
            raise InputError(f"{holder.name} lacks {name}, which the official split needs. It is at {NIH_FOLDER}.")
        listed |= {image_stem(image): part for image in read_text(path).split()}
    return listed


def _read_boxes(source: Source) -> dict[str, tuple[Box, ...]]:
    table = source.table(BOX_COLUMNS, names=["BBox_List_2017"])
    if not table:
        return {}
    boxes = defaultdict(set)
    for row in read_table(table, BOX_COLUMNS):
        try:
            x, y, width, height = (float(row[side].replace(",", ".")) / BOX_GRID for side in "xywh")
        except ValueError:
            x = y = width = height = math.nan
        label = _label(row["Finding Label"])
        if not (label and -0.1 < x < x + width < 1.1 and -0.1 < y < y + height < 1.1):
            raise InputError(
                f"{table}: the box of {row['Image Index']} needs one of the 14 labels and x, y, w, h in pixels of a "
                f"{BOX_GRID} × {BOX_GRID} image. Correct the row, or remove the file: boxes are optional."
            )
        # Rounded, because a spreadsheet drops the last digits.
        left, top, right, bottom = (round(min(max(side, 0.0), 1.0), 5) for side in (x, y, x + width, y + height))
        boxes[image_stem(row["Image Index"])].add(Box(label, left, top, right, bottom))
    return {stem: tuple(sorted(found, key=astuple)) for stem, found in boxes.items()}
