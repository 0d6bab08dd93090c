"""A study's labels: each finding with its state."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache

from glve_cedt.components.data.records import Labels

PRESENT, ABSENT, UNCERTAIN = STATES = ("present", "absent", "uncertain")
UNMENTIONED = "unmentioned"  # a blank in CheXpert's or MIMIC's table, until the study's report has been read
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


@lru_cache(maxsize=65_536)
def joined_labels(first: Labels, second: Labels) -> Labels:
    """Of two parts of one report. Present wins over uncertain, and uncertain over absent."""
    return as_labels(dict(sorted((*first, *second), key=lambda pair: (ABSENT, UNCERTAIN, PRESENT).index(pair[1]))))


def voted_labels(votes: Iterable[Labels]) -> Labels:
    """Each finding's commonest state among several rows or readers. A tie is uncertain, and an empty cell no vote."""
    counts: dict[str, Counter[str]] = {}
    for labels in votes:
        for name, state in labels:
            counts.setdefault(name, Counter())[state] += 1
    winners = {}
    for name, own in counts.items():
        (state, most), *others = own.most_common()
        winners[name] = UNCERTAIN if others and others[0][1] == most else state
    return as_labels(winners)


def not_absent(labels: Labels) -> set[str]:
    """The findings that are present or uncertain."""
    return {name for name, state in labels if state != ABSENT}


def nih_labels(labels: Labels) -> list[int]:
    """0 or 1 for each of NIH_LABELS."""
    states = dict(labels)
    return [int(states.get(name) == PRESENT) for name in NIH_LABELS.values()]
