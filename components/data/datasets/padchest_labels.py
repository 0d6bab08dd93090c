"""PadChest's labels as our findings. Its table gives each study only the narrowest labels of its tree."""

import re
from functools import lru_cache

from glve_cedt.components.data.labels import ABSENT, PRESENT, as_labels
from glve_cedt.components.data.records import Labels

NOT_FINDINGS = {"exclude", "suboptimal study", "unchanged"}
INTERSTITIAL = ".*interstitial pattern|ground glass pattern|miliary opacities"
CONSOLIDATION = "consolidation|air bronchogram"
AORTA = "(descendent|ascendent|supra) aortic elongation"
# By our finding, a pattern for the labels that mean it: PadChest's own name for it, and those below that in its tree.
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
# Labels that are none of our findings, with those of ours that they leave open.
LEAVES_OPEN = {
    "copd signs": ("emphysema", "hyperinflation", "flat_diaphragm"),
    "kerley lines|heart insufficiency|hilar congestion|.*vascular redistribution|pulmonary venous hypertension": (
        *("edema", "interstitial_markings", "infiltration", "cardiomegaly"),
    ),
    "(breast|soft tissue) mass": ("mass",),
    "lung metastasis|lepidic adenocarcinoma|pseudonodule": ("nodule", "mass"),
    "increased density|abscess|cavitation|tuberculosis|respiratory distress|lymphangitis carcinomatosa": (
        *("infiltration", "consolidation", "pneumonia", "atelectasis", "edema", "interstitial_markings", "mass"),
    ),
    "chronic changes|tuberculosis sequelae|bronchovascular markings": ("scarring", "interstitial_markings"),
    "calcified densities": ("granuloma", "nodule"),
    "hilar enlargement": ("adenopathy", "mass"),
    "thoracic cage deformation": ("spinal_curvature",),
    "metal|surgery.*": ("support_devices",),
    "tracheal shift|mediastinal shift|mediastinic lipomatosis|esophagic dilatation|azygoesophageal recess shift": (
        *("enlarged_cardiomediastinum", "volume_loss"),
    ),
    (
        "sternotomy|suture material|bone cement|mastectomy|mammary prosthesis|.* foreign body|obesity|gynecomastia"
        "|nipple shadow|end on vessel|azygos lobe|cervical rib|pectum .*|chilaiditi sign|dextrocardia|cyst"
        "|right sided aortic arch|.* bone lesion|bone metastasis|osteop.*|axial hyperostosis|.* junction hypertrophy"
        "|subacromial space narrowing|heart valve calcified|calcified fibroadenoma|vascular hilar enlargement"
        "|pulmonary (artery )?(enlargement|hypertension)|lung vascular paucity|pericardial effusion"
    ): (),
}


@lru_cache(maxsize=65_536)
def padchest_labels(cell: str) -> Labels:
    """From a list such as `['nodule', 'COPD signs']`. Empty for a study that says nothing, or was set aside.

    A finding that the list lacks is absent, unless a label leaves it open. One that we don't know leaves all open, and
    so does "unchanged".
    """
    named = {word.strip(" '\"").lower() for word in cell.strip("[]").split(",")} - {""}
    if "exclude" in named or named <= NOT_FINDINGS:
        return ()
    present: set[str] = set()
    left_open: set[str] = set()
    for label in named - {"suboptimal study"}:
        meanings = {finding for finding, pattern in MEANINGS.items() if re.fullmatch(pattern, label)}
        doubts = [findings for pattern, findings in LEAVES_OPEN.items() if re.fullmatch(pattern, label)]
        present |= meanings
        left_open.update(*doubts)
        if not (meanings or doubts):
            left_open.update(MEANINGS)
    return as_labels(dict.fromkeys(MEANINGS.keys() - left_open, ABSENT) | dict.fromkeys(present, PRESENT))
