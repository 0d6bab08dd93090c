"""A user's name and tags for a run."""

import re

from glve_cedt.flows.runtime.request import Request
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.notes import WRITTEN
from glve_cedt.infra.mlflow.registry import ALIASES
from glve_cedt.infra.mlflow.tracking import MAX_NAME, NAMED, RUN_NAME
from glve_cedt.infra.storage.files import digest

KEY = re.compile(r"\w([\w .-]{0,200}\w)?", re.ASCII)
MAX_VALUE = 1000
OUR_TAGS = re.compile(
    rf"identity|flow|inputs|data|code|device|gate|verdict|page|manifest|label_manifests|model_version|best_seed|{NAMED}"
    rf"|prefect_flow_run|{WRITTEN}|(mlflow\.|fingerprint_|validation_).*|.*_(predictions|reports)"
)


def given_tags(request: Request) -> dict[str, str]:
    """With the name among them, if there is one."""
    tags = {}
    for tag in request.tags or ():
        key, equals, value = map(str.strip, tag.partition("="))
        if not (equals and KEY.fullmatch(key) and len(value) <= MAX_VALUE):
            raise InputError(
                f"--tag {tag[:100]}: write it as KEY=VALUE, with a key of letters, digits, _, - and ., "
                f"and a value of at most {MAX_VALUE:,} characters."
            )
        if OUR_TAGS.fullmatch(key):
            raise InputError(f"--tag {key}: glve-cedt sets that tag itself. Choose another key.")
        tags[key] = value
    if name := (request.name or "").strip():
        if len(name) > MAX_NAME or "," in name or name.isdecimal() or name.lower() in ALIASES:
            raise InputError(
                f"--name takes at most {MAX_NAME} characters and no comma. A number or an alias would hide a version."
            )
        tags |= {RUN_NAME: name, NAMED: digest(name)}
    return tags
