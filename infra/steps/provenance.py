"""The version of the code that computes a result: the project's syntax trees, and the libraries that decide numbers."""

import ast
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import yaml

from glve_cedt.infra.steps.wording import without_wording
from glve_cedt.infra.storage.files import digest, sha256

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
    """Return these modules and all of the project's modules that they import, directly or indirectly."""
    found: dict[str, Module] = {}
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        if name not in found:
            found[name] = _read_module(name)
            waiting += [imported for imported in found[name].imports if imported.startswith(f"{PACKAGE}.")]
    return found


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
    spec = find_spec(name)
    assert spec and spec.origin, name
    path = Path(spec.origin)
    tree = ast.parse(path.read_bytes())
    imports = frozenset(_imports(tree))
    data_file = data = None
    if path.with_suffix(".yaml").exists():
        data_file = path.with_suffix(".yaml")
        data = yaml.load(data_file.read_bytes(), yaml.BaseLoader)  # parsed, so that its comments don't count
    elif path.with_suffix(".safetensors").exists():
        data_file = path.with_suffix(".safetensors")
        data = sha256(data_file)
    return Module(path, data_file, imports, digest(ast.dump(without_wording(tree, name.startswith(DECODERS))), data))


def _imports(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
            spec = find_spec(node.module) if node.module.partition(".")[0] == PACKAGE else None
            if spec and spec.submodule_search_locations:  # a package, so the imported names may be its modules
                yield from filter(find_spec, (f"{node.module}.{alias.name}" for alias in node.names))
