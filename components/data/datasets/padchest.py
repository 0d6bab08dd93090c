"""PadChest, for its labels. Its reports are stemmed Spanish with words removed, so they are not read."""

import re
from functools import lru_cache

from glve_cedt.components.data.cells import age_in_years, iso_date, sex_named
from glve_cedt.components.data.datasets.listing import open_source
from glve_cedt.components.data.datasets.parsed import ImageRow, ParsedSource
from glve_cedt.components.data.records import ABSENT, PRESENT, DataSource, Labels, Study, as_labels
from glve_cedt.components.data.splits import hash_split
from glve_cedt.components.data.table_io import Row, read_published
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


def read(given: DataSource, workspace: Workspace) -> ParsedSource:
    source = open_source(given.address, workspace)
    table = source.required(r"padchest_chest_x_ray_images_labels[\w.]*?", f"{TABLE}. Fetch it from {HOME}.")
    find = source.image_finder(1, f"Fetch any of the numbered zip files from {HOME}.")
    parsed = ParsedSource(synthetic=source.synthetic)
    rows = read_published(table, COLUMNS | ATTRIBUTES, ATTRIBUTES, HOME)
    parsed.add_image_rows(map(_image_row, rows), find)
    for entry in parsed.entries:
        if not entry.study.labels:
            parsed.exclude(entry.study.id, "no labels")
    parsed.entries = [entry for entry in parsed.entries if entry.study.labels]
    return parsed


def _image_row(row: Row) -> ImageRow:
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
