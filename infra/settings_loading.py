"""Settings from a preset, a variant, a settings file and `key=value` changes. The later ones win."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from glve_cedt.infra.errors import InputError, one_of
from glve_cedt.infra.own_code import folded
from glve_cedt.infra.settings import DEFAULT_VARIANT, GLVE, PAPER_MODEL, PRESETS, VARIANTS, Settings, reader_defaults

MAX_FILE_BYTES = 100_000
LISTS = ("seeds", "evaluate.metrics", "transformer.level_weights")
PATHS = (
    "extractor.weights",
    "reader.backbone",
    "reader.check_backbone",
    "evaluate.lexicon",
    "evaluate.chexbert",
    "gate.studies",
    "validation.expectations",
)
FREE_TEXT = (*PATHS, "tracking.experiment", "storage.uri", "gate.reason")
# Keywords that must not be taken for null or a path.
WORDS = {
    "reader.tune": ("none",),
    "reader.check_backbone": (GLVE,),
    "reader.backbone": (GLVE, "champion", "candidate", "previous"),
}

log = logging.getLogger(__name__)


def flatten(nested: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Turn {"train": {"epochs": 3}} into {"train.epochs": 3}."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


KEYS = tuple(flatten(Settings(preset="paper", variant=DEFAULT_VARIANT).model_dump()))


def load_settings(
    preset: str | None = None,
    variant: str | None = None,
    seeds: Sequence[int] | str | int | None = None,
    config: str | Path | None = None,
    overrides: Sequence[str] = (),
) -> Settings:
    changes = read_changes(config, overrides)
    named = {"preset": preset, "variant": variant, "seeds": seeds}
    changes |= {key: _value(key, value) for key, value in named.items() if value is not None}
    preset = changes["preset"] = one_of(changes.get("preset") or _default_preset(), PRESETS, "preset")
    variant = changes["variant"] = one_of(changes.get("variant") or _default_variant(changes), VARIANTS, "variant")
    defaults = PRESETS[preset] | VARIANTS[variant]
    if _is_on((defaults | changes).get("findings.enabled", False)):
        defaults |= reader_defaults(preset, changes)
    nested: dict[str, Any] = {}
    for key, value in (defaults | changes).items():
        section, _, name = key.rpartition(".")
        parent = nested.setdefault(section, {}) if section else nested
        parent[name] = value
    try:
        return Settings(**nested)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"][:2]))
        given = "" if isinstance(problem["input"], dict) else f" (given: {problem['input']!r})"
        subject = f"Bad setting {key}" if key else "Bad settings"
        source = f" with {config}" if config else ""
        raise InputError(f"{subject}{source}: {problem['msg'].removeprefix('Value error, ')}{given}.") from None


def _default_variant(changes: Mapping[str, Any]) -> str:
    """Return `guided`, or the paper's model if the settings ask for an extractor that `guided` can't use."""
    is_frozen = _is_on(changes.get("train.freeze_extractor", True))
    return DEFAULT_VARIANT if is_frozen and changes.get("extractor.branches") != "local" else PAPER_MODEL


def _is_on(value: Any) -> bool:
    with suppress(ValidationError):  # a bad value is reported when all the settings are checked
        return TypeAdapter(bool).validate_python(value)
    return True


def read_changes(config: str | Path | None, overrides: Sequence[str]) -> dict[str, Any]:
    """Return the values that a settings file and `key=value` overrides set, by dotted key."""
    changes = _read_file(Path(config).expanduser()) if config else {}
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals:
            raise InputError(f"--set {override}: write it as key=value, such as train.epochs=5.")
        key = one_of(key, KEYS, "setting")
        changes[key] = _value(key, value)
    return changes


def departures(settings: Settings) -> dict[str, Any]:
    """Return the settings that differ from the defaults of their preset and variant."""
    usual = flatten(load_settings(settings.preset, settings.variant).model_dump())
    return {key: value for key, value in flatten(settings.model_dump()).items() if value != usual[key]}


def as_overrides(changes: Mapping[str, Any]) -> list[str]:
    """Return the `key=value` overrides that `read_changes` turns back into `changes`."""
    return [f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in changes.items()]


def _value(key: str, value: Any) -> Any:
    """Parse lists and null. Other text stays text, which pydantic converts to the setting's type."""
    if key in LISTS and isinstance(value, int):
        return [value]
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text.lower() in WORDS.get(key, ()):
        return text.lower()
    if text.lower() in ("null", "none", "~", ""):
        return None
    if key in LISTS:
        return list(map(folded, text.strip("[]()").replace('"', "").replace(";", " ").replace(",", " ").split()))
    if key == "extractor.crop":
        return folded(text)
    return text if key in FREE_TEXT else text.lower()


def _read_file(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES:,} bytes, too large for a settings file.")
        document = yaml.compose(path.read_bytes(), yaml.BaseLoader)
    except OSError as error:
        raise InputError(f"Can't read the settings file {path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not YAML or JSON in UTF-8: {' '.join(str(error).split())}") from None
    if document is None:
        return {}
    changes: dict[str, Any] = {}
    try:
        for typed, value in _entries(document):
            key = one_of(typed, KEYS, "setting")
            if key in changes:
                raise InputError(f"{key} is set twice. Keep one.")
            changes[key] = _value(key, value)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return changes


def _entries(node: yaml.Node, section: str = "") -> Iterator[tuple[str, str]]:
    """Yield each dotted key and its text from YAML's nodes. A loaded mapping would hide a key that is written twice."""
    if not isinstance(node, yaml.MappingNode):
        raise InputError("expected settings as `key: value` lines, such as `train.epochs: 5`.")
    for key, value in node.value:
        name = f"{section}{key.value}"
        items = value.value if isinstance(value, yaml.SequenceNode) else [value]
        if isinstance(value, yaml.MappingNode) and not section:
            yield from _entries(value, f"{name}.")
        elif not all(isinstance(item, yaml.ScalarNode) for item in items):
            raise InputError(f"{name} must be one value or a list of values.")
        elif value.value or not any(known.startswith(f"{name}.") for known in KEYS):  # skips an empty section
            yield name, ",".join(item.value for item in items)


def _default_preset() -> str:
    import torch

    preset, reason = ("paper", "a CUDA device") if torch.cuda.is_available() else ("cpu", "no CUDA device")
    log.info("No preset was named and there is %s: using the %s preset.", reason, preset)
    return preset
