"""The names of the registered models. Every command needs them, so a variable changes them, as for the server."""

import os
import re

from glve_cedt.infra.errors import InputError

VARIABLE = "GLVE_MODEL_NAME"
USUAL = "glve-cedt"
NAME = r"[a-z][a-z0-9_.-]*"  # it goes into queries
DEMO_SUFFIX = "-demo"
MODEL, READER, EXTRACTOR = "model", "reader", "extractor"  # the kinds
ABLATION, REPRODUCE = "ablation", "reproduce"  # the prefixes of what is never released


def registered_name(kind: str, synthetic: bool = False, prefix: str | None = None) -> str:
    """With a `prefix`, `kind` may be a variant too."""
    model = _model_name()
    if prefix:
        name = f"{prefix}-{kind}" if model == USUAL else f"{model}-{prefix}-{kind}"
    elif kind == MODEL:
        name = model
    else:
        name = f"glve-{kind}" if model == USUAL else f"{model}-{kind}"
    return name + DEMO_SUFFIX if synthetic else name


def is_kind(name: str, kind: str) -> bool:
    return name.removesuffix(DEMO_SUFFIX) == registered_name(kind)


def is_ours(name: str) -> bool:
    prefixes = tuple(registered_name("", prefix=prefix) for prefix in (ABLATION, REPRODUCE))
    is_unreleased = name.startswith(prefixes) and bool(re.fullmatch(NAME, name))
    return is_unreleased or any(is_kind(name, kind) for kind in (MODEL, READER, EXTRACTOR))


def _model_name() -> str:
    name = os.environ.get(VARIABLE, "").strip() or USUAL
    if not re.fullmatch(NAME, name) or len(name) > 200 or name.endswith(DEMO_SUFFIX):
        raise InputError(
            f"{VARIABLE} is {name[:100]!r}. Give it lower-case letters, digits, _, - and ., such as main.cxr.reports, "
            f"and don't end it with {DEMO_SUFFIX}."
        )
    return name
