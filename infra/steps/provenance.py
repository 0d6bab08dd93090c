"""Which of the project's source files a piece of work runs, and which version of them."""

import ast
import subprocess
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from glve_cedt.infra.storage.files import digest, sha256

PACKAGE = "glve_cedt"


@cache
def source_files(*modules: str) -> dict[str, Path]:
    """The files of `modules` (named without `glve_cedt.`) and of all that they import from the project, by module."""
    found: dict[str, Path] = {}
    waiting = [f"{PACKAGE}.{module}" for module in modules]
    while waiting:
        name = waiting.pop()
        if name in found or (spec := find_spec(name)) is None or spec.origin is None:
            continue
        found[name] = Path(spec.origin)
        for node in ast.walk(ast.parse(found[name].read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith(f"{PACKAGE}."):
                waiting.append(node.module)
                if (parent := find_spec(node.module)) and parent.submodule_search_locations:
                    waiting += [f"{node.module}.{alias.name}" for alias in node.names]
    return found


@cache
def source_digest(*modules: str) -> str:
    """Leaves out `infra`, which moves files and settings around and computes no result."""
    files = source_files(*modules).items()
    return digest({name: sha256(path) for name, path in files if not name.startswith(f"{PACKAGE}.infra")})


def git_commit() -> str | None:
    """The checkout's commit, with `-dirty` after it if it has changes. None for an installed wheel."""
    root = Path(__file__).resolve().parents[2]
    if not (root / ".git").exists():
        return None
    command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
