"""The `__init__.py` of the code that a model version carries.

That code is an unchanged copy of this project's files in a package with a name of its own, so that several versions and
the installed package can share a process. Its files still say `glve_cedt`. Each of its modules therefore gets an
`__import__` that redirects that name to the copy, as in `torch.package`. No other module's imports are affected.
"""

import builtins
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any


def _import_from_the_copy(name: str, *arguments: Any, **named: Any) -> ModuleType:
    package, dot, rest = name.partition(".")
    if package == "glve_cedt":
        name = __name__ + dot + rest
    return builtins.__import__(name, *arguments, **named)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import_from_the_copy}
        super().exec_module(module)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(f"{__name__}.") else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


sys.meta_path.insert(0, _Finder)
