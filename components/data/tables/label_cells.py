"""The findings' names and states, as data sets and users' tables write them."""

from contextlib import suppress
from functools import cache, lru_cache

from glve_cedt.components.data.labels import ABSENT, NIH_LABELS, PRESENT, UNCERTAIN
from glve_cedt.components.data.tables.headers import plain
from glve_cedt.components.text.labeller.labels import FINDINGS
from glve_cedt.components.text.labeller.lexicon import load_lexicon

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
    """The state that a cell names, or "" for an empty cell. Raises KeyError if the cell is not a label."""
    with suppress(ValueError):
        cell = f"{float(cell.replace(',', '.')):g}"
    return SPELLINGS[cell.lower()] if cell else ""


def is_label(cell: str) -> bool:
    try:
        state_named(cell)
    except KeyError:
        return False
    return True
