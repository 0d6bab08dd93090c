"""A step's identity: a hash of its function's arguments, and the version of the code that computes its result.

That version covers the project's syntax trees, without what only speaks to people, and the libraries that decide
numbers.
"""

import ast
import hashlib
import json
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cache, partial
from importlib import metadata
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.own_code import is_own, own_function
from glve_cedt.infra.storage.files import digest, sha256

LOGGERS = ("log", "private_log")
PROGRESS = "description"  # the keyword of a progress bar's text

PACKAGE = "glve_cedt"
DECODERS = f"{PACKAGE}.components.data.images."  # whose sentences are all warnings
# By import name, the distributions whose next version may give other numbers.
NUMERICAL_LIBRARIES = {
    "PIL": "pillow",
    "gdcm": "python-gdcm",
    "imagecodecs": "imagecodecs",
    "numpy": "numpy",
    "pycocoevalcap": "pycocoevalcap",
    "pydicom": "pydicom",
    "scipy": "scipy",
    "sklearn": "scikit-learn",
    "timm": "timm",
    "torch": "torch",
    "torchvision": "torchvision",
    "transformers": "transformers",
}


def _without_wording(tree: ast.Module, sentences_too: bool) -> ast.Module:
    """Drop docstrings, log lines, the arguments of raised errors, progress texts, and texts that only those use.

    `sentences_too` is for a module in which no sentence is a result, so that each one is a message.
    """
    before = _names_read(tree)
    tree = _WithoutMessages().visit(tree)
    if sentences_too:
        tree = _WithoutSentences().visit(tree)
    return _WithoutTexts(before - _names_read(tree)).visit(tree)


class _WithoutMessages(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        match node.value:
            case ast.Constant():
                return None
            case ast.Call(func=ast.Attribute(value=ast.Name(id=name))) if name in LOGGERS:
                return None
        return self.generic_visit(node)

    def visit_Raise(self, node: ast.Raise) -> ast.Raise:
        return ast.Raise(node.exc.func) if isinstance(node.exc, ast.Call) else node

    def visit_keyword(self, node: ast.keyword) -> ast.AST | None:
        return None if node.arg == PROGRESS and _is_text(node.value) else self.generic_visit(node)


class _WithoutSentences(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Constant(value=str(end)) | ast.JoinedStr(values=[*_, ast.Constant(value=str(end))]):
                if end.endswith(".") and " " in ast.unparse(node):
                    return ast.Constant("")
        return super().visit(node)


class _WithoutTexts(ast.NodeTransformer):
    def __init__(self, names: set[str]) -> None:
        self.names = names

    def visit_Assign(self, node: ast.Assign) -> ast.Assign | None:
        is_unused = all(isinstance(target, ast.Name) and target.id in self.names for target in node.targets)
        return None if is_unused and _is_text(node.value) else node


def _is_text(node: ast.expr) -> bool:
    """Whether it is an f-string, several words or a capitalised word. Any other string may be a key."""
    match node:
        case ast.Constant(value=str(text)):
            return " " in text or text.istitle()
    return isinstance(node, ast.JoinedStr)


def _names_read(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}


@dataclass(frozen=True)
class Module:
    path: Path
    data_file: Path | None  # a YAML or safetensors file of the same name beside it, as `lexicon.py` has
    imports: frozenset[str]  # full names, also from inside functions
    fingerprint: str  # ignores comments, docstrings, formatting and messages


@dataclass(frozen=True)
class CodeVersion:
    sources: str
    libraries: dict[str, str | None]  # None for one that is imported only on demand, and isn't installed

    @property
    def fingerprint(self) -> str:
        return digest(self.sources, self.libraries)

    def difference_from(self, other: "CodeVersion") -> str | None:
        if self.sources != other.sources:
            return "another version of glve-cedt"
        differing = [name for name, version in self.libraries.items() if version != other.libraries[name]]
        return f"another version of {' and '.join(differing)}" if differing else None


@cache
def code_version(*names: str) -> CodeVersion:
    """Return the version of these modules and their imports. `infra` is left out, since it computes no result."""
    reachable = imported_modules(*names)
    modules = {name: module for name, module in reachable.items() if not name.startswith(f"{PACKAGE}.infra.")}
    imported = {name.partition(".")[0] for module in modules.values() for name in module.imports}
    libraries = {library: library_version(library) for name, library in NUMERICAL_LIBRARIES.items() if name in imported}
    return CodeVersion(digest({name: module.fingerprint for name, module in modules.items()}), libraries)


def imported_modules(*names: str) -> dict[str, Module]:
    """Return these modules and those of the same project that they import, directly or indirectly."""
    found: dict[str, Module] = {}
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        if name not in found:
            found[name] = _read_module(name)
            new = found[name].imports - found.keys() - {PACKAGE}
            waiting += [imported for imported in new if _is_same_project(imported, name) and _source(imported)]
    return found


def own_modules(*functions: str) -> dict[str, Module]:
    """Return the modules of the user's own among these functions, and the user's modules that those import."""
    own = list(filter(is_own, functions))
    for name in own:
        own_function(name)  # refuses one that the user hasn't named, and puts its folder on the import path
    return imported_modules(*(name.partition(":")[0] for name in own))


def own_code_version(*functions: str) -> str:
    """Return a hash of `own_modules`. It is empty where there are none."""
    files = file_versions(own_modules(*functions))
    return digest(files) if files else ""


def file_versions(modules: Mapping[str, Module]) -> dict[str, str]:
    """Return each module's fingerprint, by its file's path in the checkout or in the user's folder."""
    return {
        import_path(name, module).as_posix().removeprefix(f"{PACKAGE}/"): module.fingerprint
        for name, module in sorted(modules.items())
    }


def import_path(name: str, module: Module) -> Path:
    """Return the module's file, relative to the folder that it is imported from."""
    folders = name.split(".") if module.path.stem == "__init__" else name.split(".")[:-1]
    return Path(*folders, module.path.name)


def _is_same_project(imported: str, importer: str) -> bool:
    """Whether it is in the importer's package or, for a user's module that isn't installed, in the same folder."""
    package, importing_package = (name.partition(".")[0] for name in (imported, importer))
    if package == importing_package:
        return True
    if PACKAGE in (package, importing_package):
        return False
    home = _home(importing_package)
    return bool(home and _home(package) == home and not home.name.endswith("-packages"))


def _home(package: str) -> Path | None:
    """Return the folder that it is imported from."""
    spec = _spec(package)
    place = next(iter(spec.submodule_search_locations or [spec.origin or ""]), None) if spec else None
    return Path(place).parent if place else None


def _source(name: str) -> Path | None:
    """Return None for a module that is missing or compiled, and for a folder without an `__init__.py`."""
    spec = _spec(name)
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


@cache
def _spec(name: str) -> ModuleSpec | None:
    try:
        return find_spec(name)
    except (ImportError, ValueError):
        return None


@cache
def library_version(distribution: str) -> str | None:
    """Return the version without a build label such as `+cu130`, so that a CPU machine and its GPU workers agree."""
    try:
        return metadata.version(distribution).partition("+")[0]
    except metadata.PackageNotFoundError:
        return None


def git_commit() -> str | None:
    """Return the checkout's commit, with `-dirty` after it if it has changes, or None for an installed wheel."""
    root = Path(__file__).resolve().parents[2]
    if not (root / ".git").exists():
        return None
    command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None


@cache
def _read_module(name: str) -> Module:
    path = _source(name)
    if not path:
        raise InputError(
            f"The module {name} has no source file, so a change to it wouldn't be noticed. Call it from one."
        )
    tree = ast.parse(path.read_bytes())
    imports = frozenset(_imports(tree, name, name if path.stem == "__init__" else name.rpartition(".")[0]))
    data_file = data = None
    if path.with_suffix(".yaml").exists():
        data_file = path.with_suffix(".yaml")
        data = yaml.load(data_file.read_bytes(), yaml.BaseLoader)  # parsed, so that its comments don't count
    elif path.with_suffix(".safetensors").exists():
        data_file = path.with_suffix(".safetensors")
        data = sha256(data_file)
    return Module(path, data_file, imports, digest(ast.dump(_without_wording(tree, name.startswith(DECODERS))), data))


def _imports(tree: ast.AST, importer: str, package: str) -> Iterator[str]:
    """`package` is where a relative import starts."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield module
            names = [f"{module}.{alias.name}" for alias in node.names]  # in a package, they may be modules
            if _is_same_project(module, importer) and (spec := _spec(module)) and spec.submodule_search_locations:
                yield from filter(_source, names)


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
