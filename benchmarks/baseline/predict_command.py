"""Timing `glve predict` without its start-up, in this checkout's code or in an earlier commit's."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from glve_cedt.infra.machine import SHORT_SPINS

# It runs in a process of its own, and uses only the command line, which every commit has.
TIMED = """
import json, sys, time
from glve_cedt.flows.cli.main import main
if __name__ == "__main__":
    for number, arguments in enumerate(json.loads(sys.argv[1])):
        sys.argv[1:] = ["predict", *arguments, "--out", f"{number}.csv"]
        started = time.perf_counter()
        try:
            main()
        except SystemExit as end:
            assert not end.code
        print(time.perf_counter() - started)
"""


def command_seconds(model: str, one: Sequence[str], every: Sequence[str], count: int, commit: str = "") -> float:
    """The time with the arguments for `every` one of `count` studies, less that with those for `one`, which is the
    model's loading. A first run does the imports."""
    runs = [[*studies, "--model", str(Path(model).resolve())] for studies in (one, one, every)]
    # Importing the package here has set these, which an earlier commit must not inherit.
    variables = {name: value for name, value in os.environ.items() if name not in SHORT_SPINS}
    with tempfile.TemporaryDirectory() as folder:
        variables["GLVE_HOME"] = str(Path(folder, "workspace"))
        if commit:
            variables["PYTHONPATH"] = str(_code_of(commit, Path(folder, "code")))
        command = [sys.executable, "-P", "-c", TIMED, json.dumps(runs)]
        printed = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, check=True).stdout
    _, for_one, for_all = map(float, printed.splitlines()[1::2])
    return (for_all - for_one) * count / (count - 1)


def _code_of(commit: str, folder: Path) -> Path:
    archive = subprocess.run(["git", "archive", commit], cwd=Path(__file__).parents[2], capture_output=True, check=True)
    folder.mkdir()
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    for part in ("components", "flows", "infra", "models"):
        shutil.move(folder / part, folder / "glve_cedt")
    return folder
