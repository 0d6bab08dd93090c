"""Writes the tables of settings.md from the settings classes and the presets. `make docs` runs it."""

from pathlib import Path

from glve_cedt.infra.settings import DEFAULT_VARIANT, PAPER_MODEL, Section, Settings
from glve_cedt.infra.settings_loading import flatten, load_settings

PAGE = Path(__file__).with_name("settings.md")
MARK = "<!-- `make docs` writes all that follows from the settings classes and the presets. -->\n"
PRESETS = ("paper", "cpu", "tiny")


def page() -> str:
    presets = [load_settings(preset, PAPER_MODEL) for preset in PRESETS]
    sections = [name for name, value in presets[0] if isinstance(value, Section)]
    parts = [_table("", presets, ["seeds", "device"])]
    for name in sections:
        values = [getattr(preset, name) for preset in presets]
        parts.append(f"### `{name}`\n\n" + _table(f"{name}.", values, list(type(values[0]).model_fields)))
    parts.append("### With a reader\n\n" + _guided_table(presets))
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + "".join(f"\n{part}" for part in parts)


def _table(prefix: str, presets: list[Section], keys: list[str]) -> str:
    rows = [["key", *PRESETS, "meaning"]]
    for key in keys:
        paper, *others = (_as_typed(getattr(preset, key)) for preset in presets)
        meaning = type(presets[0]).model_fields[key].description
        changed = ["" if value == paper else value for value in others]
        rows.append([f"`{prefix}{key}`", paper, *changed, meaning])
    return _markdown(rows)


def _guided_table(without_reader: list[Settings]) -> str:
    """The defaults of `guided`, for each key in which it differs at some preset."""
    usual = [flatten(settings.model_dump()) for settings in without_reader]
    guided = [flatten(load_settings(preset, DEFAULT_VARIANT).model_dump()) for preset in PRESETS]
    rows = [["key", *PRESETS]]
    for key in guided[0]:
        values = [settings[key] for settings in guided]
        if key != "variant" and values != [settings[key] for settings in usual]:
            rows.append([f"`{key}`", *map(_as_typed, values)])
    return _markdown(rows)


def _markdown(rows: list[list[str]]) -> str:
    header, *body = (f"| {' | '.join(row)} |\n" for row in rows)
    return "".join([header, "|---" * len(rows[0]) + "|\n", *body])


def _as_typed(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(_as_typed, value))
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
