"""PadChest, for its labels. Its reports are stemmed Spanish with words removed, so they are not read."""

import re
from collections.abc import Callable
from functools import lru_cache

from glve_cedt.components.data.attributes import age_in_years, iso_date, sex_named
from glve_cedt.components.data.data_source import DataSource
from glve_cedt.components.data.labels import ABSENT, PRESENT, as_labels
from glve_cedt.components.data.parsed import ImageRow, ParsedSource
from glve_cedt.components.data.records import Labels, Study
from glve_cedt.components.data.sources.listing import open_source
from glve_cedt.components.data.sources.published_tables import read_published
from glve_cedt.components.data.sources.tables import Row
from glve_cedt.components.data.splits import hash_split
from glve_cedt.infra.storage.workspace import Workspace

HOME = "https://bimcv.cipf.es/bimcv-projects/padchest/"
TABLE = "PADCHEST_chest_x_ray_images_labels_160K_01.02.19.csv.gz"
COLUMNS = {
    "image": ("ImageID",),
    "id": ("StudyID",),
    "patient": ("PatientID",),
    "view": ("Projection",),
    "labels": ("Labels",),
}
ATTRIBUTES = {"date": ("StudyDate_DICOM",), "birth": ("PatientBirth",), "sex": ("PatientSex_DICOM",)}
NOT_FINDINGS = {"exclude", "suboptimal study", "unchanged"}
# By our finding, a pattern for those of PadChest's 193 labels that mean it.
MEANINGS = {
    "adenopathy": "adenopathy",
    "aneurysm": "aortic aneurysm",
    "atelectasis": ".*atelectasis.*",
    "atherosclerosis": "aortic atheromatosis",
    "blunted_angle": "costophrenic angle blunting",
    "bronchiectasis": "bronchiectasis",
    "cardiomegaly": "cardiomegaly",
    "consolidation": "consolidation",
    "degenerative_change": ".*degenerative changes",
    "edema": "pulmonary edema",
    "emphysema": "emphysema|bullas",
    "enlarged_cardiomediastinum": "(superior )?mediastinal enlargement",
    "flat_diaphragm": "flattened diaphragm",
    "fracture": ".*fracture",
    "free_air": "pneumoperitoneo",
    "granuloma": "(calcified )?granuloma",
    "hernia": "hiatal hernia",
    "hyperinflation": "air trapping|hyperinflated lung",
    "infiltration": "infiltrates|alveolar pattern",
    "interstitial_markings": ".*interstitial pattern",
    "low_lung_volumes": "hypoexpansion",
    "mass": "(pulmonary )?mass",
    "no_finding": "normal",
    "nodule": "nodule|multiple nodules",
    "pleural_effusion": "(loculated )?(pleural|fissural) effusion|hydropneumothorax|empyema|hemothorax",
    "pleural_other": ".*pleural (thickening|plaques)",
    "pneumomediastinum": "pneumomediastinum",
    "pneumonia": "(atypical )?pneumonia",
    "pneumothorax": "(hydro)?pneumothorax",
    "raised_diaphragm": "hemidiaphragm elevation",
    "scarring": "pulmonary fibrosis|fibrotic band",
    "spinal_curvature": "scoliosis|kyphosis",
    "subcutaneous_air": "subcutaneous emphysema",
    "support_devices": ".* tube|.*catheter.*|pacemaker|dai|(single|dual) chamber device|electrical device|reservoir.*",
    "tortuous_aorta": "(descendent |ascendent )?aortic elongation",
    "volume_loss": "volume loss",
}


def read(given: DataSource, workspace: Workspace) -> ParsedSource:
    source = open_source(given.address, workspace)
    table = source.required(r"padchest_chest_x_ray_images_labels[\w.]*?", f"{TABLE}. Fetch it from {HOME}.")
    find = source.image_finder(1, f"Fetch any of the numbered zip files from {HOME}.")
    parsed = ParsedSource(synthetic=source.synthetic)
    parsed.add_image_rows(
        _image_row(row, find) for row in read_published(table, COLUMNS | ATTRIBUTES, ATTRIBUTES, HOME)
    )
    for entry in parsed.entries:
        if not entry.study.labels:
            parsed.exclude(entry.study.id, "no labels")
    parsed.entries = [entry for entry in parsed.entries if entry.study.labels]
    return parsed


def _image_row(row: Row, find: Callable[[str], str]) -> ImageRow:
    date, birth = iso_date(row["date"]), row["birth"][:4]
    study = Study(
        row["id"],
        row["patient"],
        hash_split(row["patient"]),
        labels=_labels(row["labels"]),
        sex=sex_named(row["sex"]),
        age=age_in_years(str(int(date[:4]) - int(birth))) if date and birth.isdecimal() else None,
        date=date,
    )
    return ImageRow(study, row["image"], row["view"], find(row["image"]))


@lru_cache(maxsize=65_536)
def _labels(cell: str) -> Labels:
    """A finding that the list lacks is absent, unless the report only said "unchanged" of it, or was set aside."""
    named = {word.strip(" '\"").lower() for word in cell.strip("[]").split(",")} - {""}
    if "exclude" in named or named <= NOT_FINDINGS:
        return ()
    unnamed = "" if "unchanged" in named else ABSENT
    found = {name for name, pattern in MEANINGS.items() if any(re.fullmatch(pattern, word) for word in named)}
    return as_labels({name: PRESENT if name in found else unnamed for name in MEANINGS})
