"""A step's identity: a hash of its function's arguments, and one of the code and libraries that the function uses."""

import hashlib
import json
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from typing import Any

from pydantic import BaseModel

from glve_cedt.infra.steps.provenance import code_version


@dataclass(frozen=True)
class StepIdentity:
    inputs: str
    code: str

    @classmethod
    def of(cls, call: partial[Any], environment: Any = None) -> "StepIdentity":
        """`environment` stands for what the function looks up for itself, such as a file that a setting names."""
        function = call.func
        if "<" in function.__qualname__:
            raise TypeError(f"{function.__qualname__} can't be a step: what a closure captures would go unhashed.")
        text = json.dumps([function.__name__, call.args, call.keywords, environment], default=_content, sort_keys=True)
        return cls(hashlib.sha256(text.encode()).hexdigest()[:16], code_version(function.__module__).fingerprint[:8])


def _content(value: Any) -> Any:
    """Turn a step's input into JSON. A path is refused like any unknown type, since its file may change."""
    if hasattr(value, "fingerprint"):
        return value.fingerprint
    if isinstance(value, BaseModel):
        return value.model_dump()
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, frozenset):
        return sorted(value)
    raise TypeError(f"A {type(value).__name__} can't be a step's input. Give it a `fingerprint` of its content.")
