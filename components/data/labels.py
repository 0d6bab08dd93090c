"""The findings' names and states, as data sets and users' tables write them."""

from collections.abc import Mapping
from functools import cache, lru_cache

from glve_cedt.components.data.records import Labels
from glve_cedt.components.data.sources.headers import plain
from glve_cedt.components.text.labeller.labels import FINDINGS
from glve_cedt.components.text.labeller.lexicon import load_lexicon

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
OTHER_NAMES = {"airspace opacity": "lung_opacity", "oedema": "edema", "infiltrate": "infiltration", **NIH_LABELS}
SPELLINGS = {
    **dict.fromkeys(("1", "+1", "present", "positive", "yes", "y", "true"), PRESENT),
    **dict.fromkeys(("0", "absent", "negative", "no", "n", "false"), ABSENT),
    **dict.fromkeys(("-1", "−1", "uncertain"), UNCERTAIN),
}


@cache
def label_columns() -> dict[str, tuple[str, ...]]:
    """By finding, the headers of a column that labels it."""
    known = sorted({name for meaning in load_lexicon().meanings.values() for name in meaning.findings})
    names = dict.fromkeys((*FINDINGS, *NIH_LABELS.values(), *known))
    return {
        name: (name, *(other for other, ours in OTHER_NAMES.items() if ours == name and plain(other) != plain(name)))
        for name in names
    }


@lru_cache(maxsize=64)
def state_named(cell: str) -> str:
    """Empty for an empty cell. Raises KeyError for one that is no label."""
    whole, _, decimals = cell.lower().replace(",", ".").partition(".")
    return SPELLINGS[cell if decimals.strip("0") else whole] if cell else ""


def as_labels(states: Mapping[str, str]) -> Labels:
    return shared(tuple(sorted((name, state) for name, state in states.items() if state)))


@lru_cache(maxsize=65_536)
def shared(labels: Labels) -> Labels:
    """One object for equal labels, since a large set has few different ones."""
    return labels


def nih_labels(labels: Labels) -> list[int]:
    """0 or 1 for each of NIH_LABELS."""
    states = dict(labels)
    return [int(states.get(name) == PRESENT) for name in NIH_LABELS.values()]
