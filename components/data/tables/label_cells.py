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
    with suppress(ValueError):
        cell = f"{float(cell.replace(',', '.')):g}"
    return SPELLINGS[cell.lower()] if cell else ""


def is_label(cell: str) -> bool:
    try:
        state_named(cell)
    except KeyError:
        return False
    return True
