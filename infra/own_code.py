"""A user's own function, which a setting or an option gives as `module:function`.

A stored model names its crop rule in this way too. Importing a module runs it, so only what the user has named is
imported. The names are kept in the environment, where the processes that this one starts find them.
"""

import os
import re
import sys
from collections.abc import Callable
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any

from glve_cedt.infra.errors import GlveError, InputError, typed_line

VARIABLE = "GLVE_OWN_CODE"
FUNCTION_NAME = r"[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*"


class NotNamed(InputError):
    """A model needs a function that the user hasn't named."""


def is_own(name: str) -> bool:
    """Whether it is meant as a user's function, and not as one of the built-in choices."""
    return ":" in name


def folded(name: str) -> str:
    """In lower case, unless it is a function's name."""
    return name if is_own(name) else name.lower()


def allow(*names: str) -> None:
    """The user has named these. Built-in choices among them are passed over."""
    if new := [name for name in names if is_own(name) and name not in _allowed()]:
        os.environ[VARIABLE] = ",".join([*_allowed(), *new])


def own_function(name: str) -> Callable[..., Any]:
    """Its module is installed, on PYTHONPATH, or in the current folder."""
    if not re.fullmatch(FUNCTION_NAME, name):
        raise InputError(f"{name!r} is not a function's name. Write module:function, with no folder and no .py.")
    if name not in _allowed():
        raise NotNamed(
            f"This model needs {name}, which is not part of glve-cedt, and loading a model imports only what you name. "
            f"If you trust that code, set {VARIABLE}={name}, and have it in the current folder or on PYTHONPATH."
        )
    module, _, function = name.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # last, so that it hides no library
    invalidate_caches()
    try:
        found = getattr(import_module(module), function, None)
    except Exception as error:  # a user's module may fail in any way
        is_missing = isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")
        way_out = (
            "Write module:function, and have it in the current folder or on PYTHONPATH" if is_missing else "Mend it"
        )
        raise InputError(f"{name} can't be imported ({typed_line(error)}). {way_out}.") from error
    if not callable(found):
        raise InputError(f"The module {module} has no function {function}.")
    return found


def call_own(name: str, *arguments: Any) -> Any:
    """Call the function, and turn its failure into a message."""
    function = own_function(name)
    try:
        return function(*arguments)
    except GlveError:
        raise
    except Exception as error:
        raise InputError(f"{name} failed ({typed_line(error)}). Mend it, and run the same command.") from error


def _allowed() -> list[str]:
    return os.environ.get(VARIABLE, "").replace(",", " ").split()
