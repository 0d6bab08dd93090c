"""The large public data sets, in this order: ChestX-ray14, CheXpert, MIMIC-CXR, ReXGradient and PadChest."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import astuple, replace
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path

from glve_cedt.components.data.cells import age_in_years, iso_date, patient_id, sex_named
from glve_cedt.components.data.data_source import DataSource
from glve_cedt.components.data.datasets.listing import Source, best_copy, image_stem, open_source
from glve_cedt.components.data.datasets.own_table import NOT_A_LABEL, label_columns, state_named
from glve_cedt.components.data.datasets.parsed import Entry, ImageFile, ImageRow, ParsedSource
from glve_cedt.components.data.file_formats import json_text, read_json, read_text
from glve_cedt.components.data.images.loading import SUFFIXES
from glve_cedt.components.data.images.views import is_other_view, projection_named, view_named
from glve_cedt.components.data.parallel import map_in_processes
from glve_cedt.components.data.records import ABSENT, NIH_LABELS, PRESENT, UNMENTIONED, Box, Labels, Study, as_labels
from glve_cedt.components.data.splits import SPLIT_NAMES, hash_split, read_split_table, split_named
from glve_cedt.components.data.table_io import (
    AGE_HEADERS,
    SEX_HEADERS,
    VIEW_HEADERS,
    Columns,
    MissingColumn,
    Row,
    Table,
    read_table,
)
from glve_cedt.components.text.labeller.labels import FINDINGS
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.downloads import LABEL_TABLE, NIH_FOLDER
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import Workspace

OFFICIAL_LISTS = ("train_val_list.txt", "test_list.txt")
BOX_GRID = 1024  # boxes are in pixels of the original images, whatever the size of this copy
NIH_COLUMNS = {"Image Index": (), "Finding Labels": (), "patient": ("Patient ID",)}
NIH_ATTRIBUTES = {"sex": SEX_HEADERS, "age": AGE_HEADERS, "view": VIEW_HEADERS}
BOX_COLUMNS = {"Image Index": (), "Finding Label": (), "x": ("x", "Bbox [x"), "y": (), "w": (), "h": ()}
NIH_SPELLINGS = {label.lower(): label for label in NIH_LABELS} | {"infiltrate": "Infiltration"}


def read_chestxray14(given: DataSource, workspace: Workspace) -> ParsedSource:
    """`given.split` is a table, "official" or one of NIH's two lists. Without it, patients are split 7:1:2 by hash."""
    split_file = local_copy(given.split, workspace) if given.split and given.split.lower() != "official" else None
    source = open_source(given.address, workspace)
    table = source.table(NIH_COLUMNS, names=["Data_Entry_2017_v2020", "Data_Entry_2017"])
    if not table:
        raise InputError(f"{source.name} holds no ChestX-ray14 label table. Add {LABEL_TABLE}.")
    copies = defaultdict(list)
    for path in source.ending_in(*SUFFIXES):
        copies[image_stem(path.name)].append(path)
    if not copies:
        raise InputError(
            f"{source.name} holds the label table but no images. `glve download chestxray14 DIR` gets them."
        )
    listed = _nih_split(source, split_file) if given.split else {}
    boxes = _nih_boxes(source)

    parsed = ParsedSource(published_split=bool(given.split), synthetic=source.synthetic)
    for row in read_table(table, NIH_COLUMNS | NIH_ATTRIBUTES, NIH_ATTRIBUTES):
        stem = image_stem(row["Image Index"])
        name = f"{stem}.png"
        patient = patient_id(row["patient"] or stem.partition("_")[0])
        labels = _nih_labels(row["Finding Labels"])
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


def _nih_label(word: str) -> str | None:
    return NIH_SPELLINGS.get("_".join(word.lower().split()))


@lru_cache(maxsize=4096)
def _nih_labels(cell: str) -> Labels | None:
    is_normal = cell.lower().replace("_", " ").split() == ["no", "finding"]
    named = set() if is_normal else {_nih_label(word) for word in cell.split("|")}
    states = {name: PRESENT if label in named else ABSENT for label, name in NIH_LABELS.items()}
    return None if None in named else as_labels(states)


def _nih_split(source: Source, split_file: Path | None) -> dict[str, str]:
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


def _nih_boxes(source: Source) -> dict[str, tuple[Box, ...]]:
    table = source.table(BOX_COLUMNS, names=["BBox_List_2017"])
    if not table:
        return {}
    boxes = defaultdict(set)
    for row in read_table(table, BOX_COLUMNS):
        try:
            x, y, width, height = (float(row[side].replace(",", ".")) / BOX_GRID for side in "xywh")
        except ValueError:
            x = y = width = height = math.nan
        label = _nih_label(row["Finding Label"])
        if not (label and -0.1 < x < x + width < 1.1 and -0.1 < y < y + height < 1.1):
            raise InputError(
                f"{table}: the box of {row['Image Index']} needs one of the 14 labels and x, y, w, h in pixels of a "
                f"{BOX_GRID} × {BOX_GRID} image. Correct the row, or remove the file: boxes are optional."
            )
        # Rounded, because a spreadsheet drops the last digits.
        left, top, right, bottom = (round(min(max(side, 0.0), 1.0), 5) for side in (x, y, x + width, y + height))
        boxes[image_stem(row["Image Index"])].add(Box(label, left, top, right, bottom))
    return {stem: tuple(sorted(found, key=astuple)) for stem, found in boxes.items()}


CHEXPERT_HOME = "Stanford AIMI's shared data sets, https://aimi.stanford.edu/shared-datasets"
PLUS_TABLE = "df_chexpert_plus_240401.csv"
CHEXPERT_SPLITS = {"train": "train", "valid": "val", "test_labels": "test"}  # the last comes with CheXlocalize
CHEXPERT_PATH = re.compile(r"(patient\d+/study\d+)/([^/]+)$")
CHEXPERT_ATTRIBUTES = {"sex": (), "age": (), "view": ("Frontal/Lateral",), "projection": ("AP/PA",)}
PLUS_COLUMNS = {
    "path": ("path_to_image",),
    "findings": ("section_findings",),
    "impression": ("section_impression",),
    "split": (),
}
PLUS_HISTORY = {"history": ("section_history",), "clinical history": ("section_clinical_history",)}


def read_chexpert(given: DataSource, workspace: Workspace) -> ParsedSource:
    """CheXpert has labels, and CheXpert Plus has the same studies with their reports."""
    source = open_source(given.address, workspace)
    plus = source.named(r"df_chexpert_plus\w*")
    tables = {split: source.named(name) for name, split in CHEXPERT_SPLITS.items()}
    if not plus and not any(tables.values()):
        raise InputError(
            f"{source.name} holds no table of CheXpert. Fetch train.csv and valid.csv or, for CheXpert Plus and its "
            f"reports, {PLUS_TABLE} from {CHEXPERT_HOME}."
        )
    find = source.image_finder(3, f"Fetch them from {CHEXPERT_HOME}, and keep their folders patientN/studyN.")
    parsed = ParsedSource(published_split=True, synthetic=source.synthetic, whole_reports=True)
    rows: Iterator[ImageRow] = (row for split, table in tables.items() if table for row in _chexpert_rows(table, split))
    if plus:
        rows = _plus_rows(plus, {row.name: row.study.labels for row in rows} | _plus_labels(source))
    parsed.add_image_rows(rows, find)
    return parsed


def _chexpert_rows(table: Path, split: str) -> Iterator[ImageRow]:
    for row in _read_published(table, CHEXPERT_HOME, {"path": ("Path",), **_chexpert_columns()}, CHEXPERT_ATTRIBUTES):
        yield _chexpert_row(row, _chexpert_name(row["path"], table), split, _chexpert_labels(row, table))


def _plus_rows(table: Path, labels: dict[str, Labels]) -> Iterator[ImageRow]:
    for row in _read_published(table, CHEXPERT_HOME, PLUS_COLUMNS, PLUS_HISTORY | CHEXPERT_ATTRIBUTES):
        split = split_named(row["split"], f"{table}, line {row.line}")
        name = _chexpert_name(row["path"], table)
        yield _chexpert_row(row, name, split, labels.get(name, ()))


def _chexpert_row(row: Row, name: str, split: str, labels: Labels) -> ImageRow:
    patient, study, image = name.split("/")
    record = Study(
        f"{patient}/{study}",
        patient,
        split,
        report=row["findings"],
        impression=row["impression"],
        indication=row["clinical history"] or row["history"],
        labels=labels,
        sex=sex_named(row["sex"]),
        age=age_in_years(row["age"]),
    )
    projection = row["projection"] if row["projection"].upper() in ("AP", "PA") else ""  # a few frontals say LL or RL
    return ImageRow(record, name, f"{row['view'] or image} {projection}", row["path"])


def _plus_labels(source: Source) -> dict[str, Labels]:
    """The labels of the impressions. The rows of the label file for whole reports don't match the images."""
    path = source.named("impression_fixed", (".json",))
    if not path:
        return {}
    labels = {}
    for record in read_json(path, lines=True):
        if not isinstance(record, dict):
            raise InputError(f"{path} should have one record on each line. Fetch it again from {CHEXPERT_HOME}.")
        cells = {key.lower().replace(" ", "_"): json_text(value) for key, value in record.items()}
        labels[_chexpert_name(cells.get("path_to_image", ""), path)] = _chexpert_labels(cells, path)
    return labels


def _chexpert_name(path: str, table: Path) -> str:
    """patientN/studyN/STEM. Only the path gives the patient and the study."""
    found = CHEXPERT_PATH.search(path.replace("\\", "/").lower())
    if not found:
        raise InputError(f"{table} has a path that is not patientN/studyN/FILE. Fetch it again from {CHEXPERT_HOME}.")
    return f"{found[1]}/{image_stem(found[2])}"


MIMIC_HOME = "https://physionet.org/content/mimic-cxr-jpg/"
MIMIC_REPORTS_HOME = "https://physionet.org/content/mimic-cxr/"
MIMIC_TABLE = r"mimic-cxr-[\d.]+-"  # release 2.1.0 keeps 2.0.0 in the names
MIMIC_REPORT_FILE = re.compile(r"s\d+\.txt", re.IGNORECASE)  # the digits are the study's id
MIMIC_KEYS = {"image": ("dicom_id",), "id": ("study_id",), "patient": ("subject_id",)}
MIMIC_VIEWS = {"image": MIMIC_KEYS["image"], "view": ("ViewPosition",)}
MIMIC_METADATA = {"view code": ("ViewCodeSequence_CodeMeaning",), "date": ("StudyDate",)}


def read_mimic_cxr(given: DataSource, workspace: Workspace) -> ParsedSource:
    """MIMIC-CXR-JPG with MIMIC-CXR's report files, or R2Gen's annotation.json of the two."""
    source = open_source(given.address, workspace)
    parsed = ParsedSource(published_split=True, synthetic=source.synthetic)
    holder = open_source(given.reports, workspace) if given.reports else source
    report_files = {path.stem[1:]: path for path in holder.files if MIMIC_REPORT_FILE.fullmatch(path.name)}
    annotation = None if given.reports else source.named("annotation", (".json",))
    if annotation and not (report_files and source.named(MIMIC_TABLE + "split")):
        listed = _r2gen_annotation(annotation)
    else:
        split = source.required(MIMIC_TABLE + "split", f"mimic-cxr-2.0.0-split.csv.gz. Fetch it from {MIMIC_HOME}.")
        source.required(MIMIC_TABLE + "metadata", f"mimic-cxr-2.0.0-metadata.csv.gz. Fetch it from {MIMIC_HOME}.")
        if not report_files:
            raise InputError(
                f"{holder.name} holds none of MIMIC-CXR's reports, which are a download of their own. Fetch "
                f"mimic-cxr-reports.zip from {MIMIC_REPORTS_HOME}, and put it in that folder or pass --reports PATH."
            )
        listed = _mimic_split(split)
        parsed.whole_reports = True
    find = source.image_finder(1, f"Fetch all or part of the folder files/ from {MIMIC_HOME}.")
    parsed.add_image_rows(_mimic_rows(source, listed), find)
    if parsed.whole_reports:
        _add_mimic_reports(parsed, report_files)
    return parsed


def _mimic_split(table: Path) -> Iterator[tuple[str, Study]]:
    for row in _read_published(table, MIMIC_HOME, MIMIC_KEYS | {"split": ()}, {}):
        yield row["image"], Study(row["id"], row["patient"], split_named(row["split"], f"{table}, line {row.line}"))


def _r2gen_annotation(path: Path) -> Iterator[tuple[str, Study]]:
    """R2Gen's annotation has a record for each image, whose report is the findings section."""
    document = read_json(path)
    try:
        for key in document.keys() & SPLIT_NAMES.keys():
            for record in document[key]:
                id, patient = str(record["study_id"]), str(record["subject_id"])
                study = Study(id, patient, SPLIT_NAMES[key], report=str(record["report"] or ""))
                images = record["image_path"]
                yield from ((image, study) for image in ([images] if isinstance(images, str) else images))
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is not R2Gen's annotation of MIMIC-CXR, whose records have study_id, subject_id, report and "
            "image_path. It is linked from https://github.com/cuhksz-nlp/R2Gen."
        ) from error


def _mimic_rows(source: Source, listed: Iterator[tuple[str, Study]]) -> Iterator[ImageRow]:
    table = source.named(MIMIC_TABLE + "metadata")
    rows = _read_published(table, MIMIC_HOME, MIMIC_VIEWS, MIMIC_METADATA) if table else ()
    metadata = {row["image"].lower(): (_mimic_view(row), iso_date(row["date"])) for row in rows}
    del rows  # frees the large table
    labels = _mimic_labels(source)
    for image, study in listed:
        view, date = metadata.get(image_stem(image), ("", ""))
        yield ImageRow(replace(study, labels=labels.get(study.id, ()), date=date), image, view, image)


def _mimic_view(row: Row) -> str:
    return row["view"] if view_named(row["view"]) or is_other_view(row["view"]) else row["view code"]


def _mimic_labels(source: Source) -> dict[str, Labels]:
    table = source.named(MIMIC_TABLE + "chexpert") or source.named(MIMIC_TABLE + "negbio")
    if not table:
        return {}
    rows = _read_published(table, MIMIC_HOME, {"id": MIMIC_KEYS["id"]}, _chexpert_columns())
    columns = rows.used.keys() - {"id"}
    return {row["id"]: _chexpert_labels(row, table, columns) for row in rows}


def _add_mimic_reports(parsed: ParsedSource, files: dict[str, Path]) -> None:
    entries, parsed.entries = parsed.entries, []
    paths = [str(files.get(entry.study.id, "")) for entry in entries]
    reports = map_in_processes(_mimic_report, paths, "Opening reports")
    for entry, report in zip(entries, reports, strict=True):
        if isinstance(report, InputError):
            parsed.exclude(entry.study.id, "unreadable report", str(report))
        elif entry.study.id not in files and not entry.study.labels:
            parsed.exclude(entry.study.id, "report missing")
        else:
            parsed.entries.append(entry._replace(study=replace(entry.study, report=report)))


def _mimic_report(path: str) -> str | InputError:
    try:
        return read_text(Path(path)) if path else ""
    except InputError as error:
        return error


REX_HOME = "https://huggingface.co/datasets/rajpurkarlab/ReXGradient-160K"
REX_SPLITS = {"train": "train", "valid": "val", "test": "test"}
REX_TABLE = "{}_metadata_view_position"
REX_UNPACKING = "cat deid_png.part* | tar --zstd -x"


def read_rexgradient(given: DataSource, workspace: Workspace) -> ParsedSource:
    """ReXGradient-160K has reports in sections, for studies from many sites."""
    source = open_source(given.address, workspace)
    tables = {split: source.named(REX_TABLE.format(name), (".json",)) for name, split in REX_SPLITS.items()}
    # The CSV tables have no image paths, so a split with a CSV table and no JSON file would be lost silently.
    absent = [name for name, split in REX_SPLITS.items() if not tables[split]]
    lacking = [name for name in absent if source.named(f"{name}_metadata") or len(absent) == len(REX_SPLITS)]
    if lacking:
        files = ", ".join(f"metadata/{REX_TABLE.format(name)}.json" for name in lacking)
        raise InputError(f"{source.name} lacks {files}, with the reports and image paths. Fetch from {REX_HOME}.")
    find = source.image_finder(
        3, f"Fetch deid_png.part00 to 09 from {REX_HOME}, and unpack them there: {REX_UNPACKING}"
    )
    parsed = ParsedSource(published_split=True, synthetic=source.synthetic, whole_reports=True)
    parsed.add_image_rows((row for split, table in tables.items() if table for row in _rex_rows(table, split)), find)
    return parsed


def _rex_rows(table: Path, split: str) -> Iterator[ImageRow]:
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
        raise InputError(f"{table} {fault}. Fetch it again from {REX_HOME}.") from error


PADCHEST_HOME = "https://bimcv.cipf.es/bimcv-projects/padchest/"
PADCHEST_TABLE = "PADCHEST_chest_x_ray_images_labels_160K_01.02.19.csv.gz"
PADCHEST_COLUMNS = {
    "image": ("ImageID",),
    "id": ("StudyID",),
    "patient": ("PatientID",),
    "view": ("Projection",),
    "labels": ("Labels",),
}
PADCHEST_ATTRIBUTES = {"date": ("StudyDate_DICOM",), "birth": ("PatientBirth",), "sex": ("PatientSex_DICOM",)}
NOT_FINDINGS = {"exclude", "suboptimal study", "unchanged"}
INTERSTITIAL = ".*interstitial pattern|ground glass pattern|miliary opacities"
CONSOLIDATION = "consolidation|air bronchogram"
AORTA = "(descendent|ascendent|supra) aortic elongation"
# PadChest's table gives each study only the narrowest labels of its tree.
# For each finding, a pattern for PadChest's label of it and for the labels below that one in PadChest's tree.
MEANINGS = {
    "adenopathy": ".*adenopathy",
    "aneurysm": "aortic aneurysm",
    "atelectasis": ".*atelectasis.*",
    "atherosclerosis": "aortic atheromatosis",
    "blunted_angle": "costophrenic angle blunting",
    "bronchiectasis": "bronchiectasis",
    "cardiomegaly": "cardiomegaly",
    "consolidation": CONSOLIDATION,
    "degenerative_change": ".*degenerative changes|vertebral (anterior )?compression",
    "edema": "pulmonary edema",
    "emphysema": "emphysema|bullas",
    "enlarged_cardiomediastinum": (
        f"(superior )?mediastinal enlargement|goiter|mediastinal mass|aortic aneurysm|hiatal hernia|{AORTA}"
    ),
    "flat_diaphragm": "flattened diaphragm",
    "fracture": ".*fracture",
    "free_air": "pneumoperitoneo",
    "granuloma": "(calcified )?granuloma",
    "hernia": "hiatal hernia",
    "hyperinflation": "air trapping|hyperinflated lung",
    "infiltration": f"infiltrates|alveolar pattern|{CONSOLIDATION}|{INTERSTITIAL}",
    "interstitial_markings": INTERSTITIAL,
    "low_lung_volumes": "hypoexpansion",
    "mass": "(pulmonary |mediastinal |pleural )?mass",
    "no_finding": "normal",
    "nodule": "nodule|multiple nodules",
    "pleural_effusion": "(loculated )?(pleural|fissural) effusion|hydropneumothorax|empyema|hemothorax",
    "pleural_other": ".*pleural (thickening|plaques)|.*fissure thickening",
    "pneumomediastinum": "pneumomediastinum",
    "pneumonia": ".*pneumonia|covid 19.*",
    "pneumothorax": "(hydro)?pneumothorax",
    "raised_diaphragm": "hemidiaphragm elevation|diaphragmatic eventration",
    "scarring": "pulmonary fibrosis|fibrotic band|post radiotherapy changes|asbestosis signs",
    "spinal_curvature": "scoliosis|kyphosis",
    "subcutaneous_air": "subcutaneous emphysema",
    "support_devices": (
        ".* tube|.*catheter.*|pacemaker|dai|.* device|reservoir.*|artificial .*valve|.* stent|.*endoprosthesis"
        "|(humeral )?prosthesis|osteosynthesis material"
    ),
    "tortuous_aorta": f"aortic elongation|aortic button enlargement|{AORTA}",
    "volume_loss": "volume loss",
}
# Labels that are none of our findings. Each has the findings, between spaces, that it leaves unknown and not absent.
LEAVES_OPEN = {
    "copd signs": "emphysema hyperinflation flat_diaphragm",
    "kerley lines|heart insufficiency|hilar congestion|.*vascular redistribution|pulmonary venous hypertension": (
        "edema interstitial_markings infiltration cardiomegaly"
    ),
    "(breast|soft tissue) mass": "mass",
    "lung metastasis|lepidic adenocarcinoma|pseudonodule": "nodule mass",
    "increased density|abscess|cavitation|tuberculosis|respiratory distress|lymphangitis carcinomatosa": (
        "infiltration consolidation pneumonia atelectasis edema interstitial_markings mass"
    ),
    "chronic changes|tuberculosis sequelae|bronchovascular markings": "scarring interstitial_markings",
    "calcified densities": "granuloma nodule",
    "hilar enlargement": "adenopathy mass",
    "thoracic cage deformation": "spinal_curvature",
    "metal|surgery.*": "support_devices",
    "tracheal shift|mediastinal shift|mediastinic lipomatosis|esophagic dilatation|azygoesophageal recess shift": (
        "enlarged_cardiomediastinum volume_loss"
    ),
    (
        "sternotomy|suture material|bone cement|mastectomy|mammary prosthesis|.* foreign body|obesity|gynecomastia"
        "|nipple shadow|end on vessel|azygos lobe|cervical rib|pectum .*|chilaiditi sign|dextrocardia|cyst"
        "|right sided aortic arch|.* bone lesion|bone metastasis|osteop.*|axial hyperostosis|.* junction hypertrophy"
        "|subacromial space narrowing|heart valve calcified|calcified fibroadenoma|vascular hilar enlargement"
        "|pulmonary (artery )?(enlargement|hypertension)|lung vascular paucity|pericardial effusion"
    ): "",
}


def read_padchest(given: DataSource, workspace: Workspace) -> ParsedSource:
    """Only its labels are read. Its reports are stemmed Spanish with words removed."""
    source = open_source(given.address, workspace)
    table = source.required(
        r"padchest_chest_x_ray_images_labels[\w.]*?", f"{PADCHEST_TABLE}. Fetch it from {PADCHEST_HOME}."
    )
    find = source.image_finder(1, f"Fetch any of the numbered zip files from {PADCHEST_HOME}.")
    parsed = ParsedSource(synthetic=source.synthetic)
    rows = _read_published(table, PADCHEST_HOME, PADCHEST_COLUMNS, PADCHEST_ATTRIBUTES)
    parsed.add_image_rows(map(_padchest_row, rows), find)
    for entry in parsed.entries:
        if not entry.study.labels:
            parsed.exclude(entry.study.id, "no labels")
    parsed.entries = [entry for entry in parsed.entries if entry.study.labels]
    return parsed


def _padchest_row(row: Row) -> ImageRow:
    date = iso_date(row["date"])
    birth_year = row["birth"][:4]
    study = Study(
        row["id"],
        row["patient"],
        hash_split(row["patient"]),
        labels=padchest_labels(row["labels"]),
        sex=sex_named(row["sex"]),
        age=age_in_years(str(int(date[:4]) - int(birth_year))) if date and birth_year.isdecimal() else None,
        date=date,
    )
    return ImageRow(study, row["image"], row["view"], row["image"])


@lru_cache(maxsize=65_536)
def padchest_labels(cell: str) -> Labels:
    """Parse a list such as `['nodule', 'COPD signs']`. The result is empty if it has no finding, or says "exclude".

    A finding that the list lacks is absent, unless a label in LEAVES_OPEN makes it unknown. An unrecognised label, or
    "unchanged", makes all of them unknown.
    """
    named = {word.strip(" '\"").lower() for word in cell.strip("[]").split(",")} - {""}
    if "exclude" in named or named <= NOT_FINDINGS:
        return ()
    present: set[str] = set()
    left_open: set[str] = set()
    for label in named - {"suboptimal study"}:
        meanings = {finding for finding, pattern in MEANINGS.items() if re.fullmatch(pattern, label)}
        doubts = [findings.split() for pattern, findings in LEAVES_OPEN.items() if re.fullmatch(pattern, label)]
        present |= meanings
        left_open.update(*doubts)
        if not (meanings or doubts):
            left_open.update(MEANINGS)
    return as_labels(dict.fromkeys(MEANINGS.keys() - left_open, ABSENT) | dict.fromkeys(present, PRESENT))


def _read_published(path: Path, home: str, required: Columns, optional: Columns) -> Table:
    """A missing column is mended by fetching the table again from `home`, not by editing it."""
    try:
        return read_table(path, {**required, **optional}, optional)
    except MissingColumn as error:
        title = (required[error.name] or [error.name])[0]
        raise InputError(f"{path} has no column {title}. Fetch the table again from {home}.") from None


def _chexpert_columns() -> dict[str, tuple[str, ...]]:
    return {name: label_columns()[name] for name in FINDINGS}


def _chexpert_labels(cells: Mapping[str, str], path: Path, columns: Collection[str] = FINDINGS) -> Labels:
    """Parse a row with CheXpert's 14 columns. A blank is a finding that the labelled text doesn't mention."""
    states = {name: state_named(cells.get(name, "")) or UNMENTIONED for name in columns}
    if NOT_A_LABEL in states.values():
        raise InputError(f"{path} has a label that is not 1, 0, -1 or empty. Fetch it again.")
    return as_labels(states)
