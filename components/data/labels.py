"""A study's labels: each finding with its state."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import TypeVar

from glve_cedt.components.data.records import Labels

Vote = TypeVar("Vote")

PRESENT, ABSENT, UNCERTAIN = "present", "absent", "uncertain"
STATES = (PRESENT, ABSENT, UNCERTAIN)
UNMENTIONED = "unmentioned"  # a blank in CheXpert's or MIMIC's table, until the study's report has been labelled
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
    return interned(tuple(sorted((name, state) for name, state in states.items() if state)))


@lru_cache(maxsize=65_536)
def interned(labels: Labels) -> Labels:
    """Return the same object for equal labels. This saves memory, since a large set has few distinct ones."""
    return labels


@lru_cache(maxsize=65_536)
def joined_labels(first: Labels, second: Labels) -> Labels:
    """Merge the labels of two parts of a report. Present wins over uncertain, and uncertain over absent."""
    weakest_first = sorted((*first, *second), key=lambda label: (ABSENT, UNCERTAIN, PRESENT).index(label[1]))
    return as_labels(dict(weakest_first))


def commonest(votes: Iterable[Vote], otherwise: Vote) -> Vote:
    """The commonest vote, or `otherwise` if there is a tie or no vote."""
    ranked = Counter(votes).most_common(2)
    is_tie = len(ranked) == 2 and ranked[0][1] == ranked[1][1]
    return ranked[0][0] if ranked and not is_tie else otherwise


def voted_labels(rows: Iterable[Labels]) -> Labels:
    """Each finding's majority state over several rows or radiologists. A tie is uncertain. Empty cells don't vote."""
    votes = defaultdict(list)
    for labels in rows:
        for name, state in labels:
            votes[name].append(state)
    return as_labels({name: commonest(states, UNCERTAIN) for name, states in votes.items()})


def not_absent(labels: Labels) -> set[str]:
    """The findings that are present or uncertain."""
    return {name for name, state in labels if state != ABSENT}


def nih_labels(labels: Labels) -> list[int]:
    """0 or 1 for each of NIH_LABELS."""
    states = dict(labels)
    return [int(states.get(name) == PRESENT) for name in NIH_LABELS.values()]
