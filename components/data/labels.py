"""A study's labels: each finding with its state."""

from collections.abc import Mapping
from functools import lru_cache

from glve_cedt.components.data.records import Labels

PRESENT, ABSENT, UNCERTAIN = STATES = ("present", "absent", "uncertain")
# ChestX-ray14's labels, in the order of the pretrained classifier's outputs, with our names for them.
NIH_LABELS = {
    "Atelectasis": "atelectasis",
    "Cardiomegaly": "cardiomegaly",
    "Effusion": "pleural_effusion",
    "Infiltration": "infiltration",
    "Mass": "mass",
    "Nodule": "nodule",
    "Pneumonia": "pneumonia",
    "Pneumothorax": "pneumothorax",
    "Consolidation": "consolidation",
    "Edema": "edema",
    "Emphysema": "emphysema",
    "Fibrosis": "scarring",
    "Pleural_Thickening": "pleural_other",
    "Hernia": "hernia",
}


def as_labels(states: Mapping[str, str]) -> Labels:
    return shared(tuple(sorted((name, state) for name, state in states.items() if state)))


@lru_cache(maxsize=65_536)
def shared(labels: Labels) -> Labels:
    """One object for equal labels, since a large set has few different ones."""
    return labels


def not_absent(labels: Labels) -> set[str]:
    """The findings that are present or uncertain."""
    return {name for name, state in labels if state != ABSENT}


def nih_labels(labels: Labels) -> list[int]:
    """0 or 1 for each of NIH_LABELS."""
    states = dict(labels)
    return [int(states.get(name) == PRESENT) for name in NIH_LABELS.values()]
