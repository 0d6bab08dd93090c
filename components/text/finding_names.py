"""What a report calls each finding, where in the report it stands, and how urgent it is."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from glve_cedt.components.text.labeller.anatomy import RULED_OUT_BY


class Region(NamedTuple):
    """A part of the findings section. The findings of one group may share a sentence."""

    line: str  # of a draft's template
    groups: Sequence[Sequence[str]]
    pertinent: Sequence[str] = ()  # the findings whose absence a radiologist would mention
    denial: str = "There is no {}."

    @property
    def findings(self) -> list[str]:
        return [finding for group in self.groups for finding in group]


LUNGS = Region(
    "Lungs",
    [
        ["edema", "vessels", "interstitial_markings"],
        ["lung_opacity", "infiltration", "consolidation", "pneumonia", "atelectasis", "scarring"],
        ["lung_lesion", "mass", "nodule"],
        ["granuloma", "calcification"],
    ],
    ["lung_opacity", "consolidation", "pneumonia", "edema", "lung_lesion"],
)
HEART = "Heart and mediastinum"
REGIONS = (
    Region("Devices", [["support_devices"]], ["support_devices"]),
    Region("Bones", [["surgical_change"]]),
    Region(HEART, [["cardiomegaly"]], ["cardiomegaly"], "The heart size is normal."),
    Region(HEART, [["enlarged_cardiomediastinum"]], ["enlarged_cardiomediastinum"], "The mediastinum is not widened."),
    Region(HEART, [["tortuous_aorta", "atherosclerosis"], ["hernia"]]),
    Region(
        "Lungs",
        [["low_lung_volumes", "crowding"], ["hyperinflation", "flat_diaphragm", "emphysema"], ["raised_diaphragm"]],
    ),
    LUNGS,
    Region(
        "Pleura",
        [["pleural_effusion", "blunted_angle", "pleural_other"], ["pneumothorax"]],
        ["pleural_effusion", "pneumothorax"],
        "No {} is seen.",
    ),
    Region(
        "Bones",
        [["fracture", "deformity"], ["degenerative_change", "spinal_curvature", "osteopenia"]],
        ["fracture"],
        "No fracture is identified.",
    ),
)
PERTINENT = [finding for region in REGIONS for finding in region.pertinent]
# Calling one of these normal claims no more than that the findings which it rules out are absent.
PARTS = frozenset(RULED_OUT_BY) - {*PERTINENT, "vessels"} | {"heart", "mediastinum"}
_PLACES = [finding for region in REGIONS for finding in region.findings]
# Any other finding, such as a site's own, stands between these two lists.
MOST_URGENT_FIRST = (
    *("pneumothorax", "free_air", "pneumomediastinum", "mediastinal_shift", "enlarged_cardiomediastinum", "aneurysm"),
    *("edema", "pneumonia", "consolidation", "tuberculosis", "cavity", "mass", "pleural_effusion", "fracture"),
    *("nodule", "lung_lesion", "infiltration", "lung_opacity", "atelectasis", "cardiomegaly", "vessels"),
    *("interstitial_markings", "blunted_angle", "support_devices", "emphysema", "hyperinflation"),
)
INCIDENTAL = (
    *("pleural_other", "scarring", "hernia", "raised_diaphragm", "flat_diaphragm", "low_lung_volumes", "crowding"),
    *("deformity", "surgical_change", "tortuous_aorta", "atherosclerosis", "granuloma", "calcification"),
    *("osteopenia", "spinal_curvature", "degenerative_change"),
)
# Where a finding's own name is not what a report calls it.
NOUNS = {
    "atherosclerosis": "aortic atherosclerosis",
    "blunted_angle": "costophrenic blunting",
    "calcification": "calcifications",
    "crowding": "bronchovascular crowding",
    "deformity": "bony deformity",
    "degenerative_change": "degenerative changes",
    "edema": "pulmonary edema",
    "enlarged_cardiomediastinum": "mediastinal widening",
    "flat_diaphragm": "flattened diaphragm",
    "infiltration": "infiltrate",
    "interstitial_markings": "increased interstitial markings",
    "lung_opacity": "pulmonary opacity",
    "mass": "pulmonary mass",
    "nodule": "pulmonary nodule",
    "pleural_other": "pleural thickening",
    "raised_diaphragm": "elevated hemidiaphragm",
    "support_devices": "support device",
    "surgical_change": "postsurgical changes",
    "vessels": "vascular prominence",
    "free_air": "free intraperitoneal air",
    "other_lung_disease": "signs of another lung condition such as sarcoidosis",
}
# An abnormality that has no finding of its own is labelled with the body part where it lies.
UNSPECIFIED_ABNORMALITIES = (
    *("abdomen", "aorta", "bones", "diaphragm", "heart", "hila", "lungs", "lymph_nodes", "mediastinum"),
    *("pleura", "soft_tissues", "thyroid", "trachea"),
)
NOUNS |= {part: f"abnormal {part.replace('_', ' ')}" for part in UNSPECIFIED_ABNORMALITIES}
# A radiologist mentions these only where they are present, so a draft that denied them would need cutting.
NEVER_DENIED = frozenset({*INCIDENTAL, "emphysema", "hyperinflation", *UNSPECIFIED_ABNORMALITIES})


def noun(finding: str) -> str:
    return NOUNS.get(finding, finding.replace("_", " "))


def place(finding: str) -> int:
    """Its rank in the findings section."""
    return _PLACES.index(finding) if finding in _PLACES else len(_PLACES)


def by_urgency(findings: Iterable[str]) -> list[str]:
    given = set(findings)
    others = sorted(given.difference(MOST_URGENT_FIRST, INCIDENTAL))
    return [finding for finding in (*MOST_URGENT_FIRST, *others, *INCIDENTAL) if finding in given]


def broadest(findings: Collection[str]) -> list[str]:
    """If `lung_opacity` is among the findings, leave out the narrower findings that it covers."""
    covered = RULED_OUT_BY["lung_opacity"] if "lung_opacity" in findings else ()
    return [finding for finding in findings if finding not in covered]
