"""The findings' names and states, as data sets and users' tables write them."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from glve_cedt.components.data.labels import ABSENT, NIH_LABELS, PRESENT, UNCERTAIN, UNMENTIONED, as_labels
from glve_cedt.components.data.records import Labels
from glve_cedt.components.data.tables.headers import plain
from glve_cedt.components.text.labeller.labels import FINDINGS
from glve_cedt.components.text.labeller.lexicon import load_lexicon
from glve_cedt.infra.errors import InputError

NOT_A_LABEL = "not a label"
OTHER_NAMES = {"airspace opacity": "lung_opacity", "oedema": "edema", "infiltrate": "infiltration", **NIH_LABELS}
SPELLINGS = {
    **dict.fromkeys(("1", "present", "positive", "yes", "y", "true"), PRESENT),
    **dict.fromkeys(("0", "absent", "negative", "no", "n", "false"), ABSENT),
    **dict.fromkeys(("-1", "−1", "uncertain"), UNCERTAIN),
}


@cache
def label_columns() -> dict[str, tuple[str, ...]]:
    """For each finding, the headers that its label column may have."""
    known = sorted({name for meaning in load_lexicon().meanings.values() for name in meaning.findings})
    columns: dict[str, tuple[str, ...]] = {name: (name,) for name in (*FINDINGS, *NIH_LABELS.values(), *known)}
    for title, finding in OTHER_NAMES.items():
        if plain(title) != plain(finding):
            columns[finding] += (title,)
    return columns


@lru_cache(maxsize=64)
def state_named(cell: str) -> str:
    """The state that a cell names, which may be NOT_A_LABEL, or "" for an empty cell."""
    with suppress(ValueError):
        cell = f"{float(cell.replace(',', '.')):g}"
    return SPELLINGS.get(cell.lower(), NOT_A_LABEL) if cell else ""


def chexpert_columns() -> dict[str, tuple[str, ...]]:
    return {name: label_columns()[name] for name in FINDINGS}


def chexpert_labels(cells: Mapping[str, str], path: Path, columns: Collection[str] = FINDINGS) -> Labels:
    """Parse a row with CheXpert's 14 columns. A blank is a finding that the labelled text doesn't mention."""
    states = {name: state_named(cells.get(name, "")) or UNMENTIONED for name in columns}
    if NOT_A_LABEL in states.values():
        raise InputError(f"{path} has a label that is not 1, 0, -1 or empty. Fetch it again.")
    return as_labels(states)
