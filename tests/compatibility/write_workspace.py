"""Writes `workspace-c7c9bb8.tar.xz` by running the released code, which it takes from the git history.

Commit 91021e6 trains version 1, a model of format 1. Commit c7c9bb8 then trains versions 2 and 3, of format 2, and
makes 1 and then 2 the champion. `answers.json` holds what c7c9bb8 prints for each of COMMANDS, run in order on that
workspace after it was archived.

Usage: python tests/compatibility/write_workspace.py
"""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from PIL import Image

HERE = Path(__file__).resolve().parent
ROOT = Path(tempfile.gettempdir()) / "glve-released"
FIRST, RELEASE = "91021e6", "c7c9bb8"
SIDE = 64
DRAW = (
    "from pathlib import Path; from glve_cedt.components.data.demo import write_demo_data;"
    "write_demo_data(Path('data'), studies=100, labelled=30, seed=0)"
)
SMALL = [
    "transformer.width=16",
    "transformer.feed_forward=16",
    "transformer.layers=2",
    "text.max_tokens=30",
    "pretrain.epochs=2",
    "train.epochs=25",
    "train.decay_every=20",
    "train.learning_rate=1e-2",
    "evaluate.metrics=bleu,rouge,clinical,diversity",
    "evaluate.gallery=1",
]
RUN = ["run", "--iu-xray=data/iu-xray", "--chestxray14=data/chestxray14", "--preset=tiny"]
RUN += [f"--set={setting}" for setting in SMALL]
COMMANDS = {
    "models": "models",
    "predict 1": "predict --studies=studies.csv --model=1",
    "predict 2": "predict --studies=studies.csv --model=champion",
    "predict 3": "predict --studies=studies.csv --model=candidate",
    "compare": "compare champion previous --metrics=bleu,clinical",
    "promote": "promote 3 --force --reason=Newer.",
    "first rollback": "rollback",
    "second rollback": "rollback",
}


def python(commit, *arguments):
    """Run Python in ROOT with the package as it was at `commit`, and return what it prints."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=HERE.parents[1])
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            tar.extractall(folder, filter="data")
        for part in ("components", "flows", "infra", "models"):
            Path(folder, part).rename(Path(folder, "glve_cedt", part))
        env = {**os.environ, "PYTHONPATH": folder, "GLVE_HOME": str(ROOT / "workspace")}
        return subprocess.check_output([sys.executable, *arguments], cwd=ROOT, env=env, text=True)


def glve(commit, *arguments):
    return json.loads(python(commit, "-m", "glve_cedt", *arguments, "--json"))


def write_data():
    python(RELEASE, "-c", DRAW)
    for path in ROOT.rglob("*.png"):
        Image.open(path).resize((SIDE, SIDE)).save(path, optimize=True)
    rows = ["id,frontal,lateral"]
    for number in range(1, 9):
        images = sorted(str(path.relative_to(ROOT)) for path in ROOT.rglob(f"CXR{number}_*.png"))
        rows.append(",".join([str(number), *images]))
    (ROOT / "studies.csv").write_text("\n".join(rows))


def write_workspace():
    glve(FIRST, *RUN, "--seeds=0")
    glve(RELEASE, *RUN, "--seeds=0,1", "--set=finetune.epochs=10")
    for version in "12":
        glve(RELEASE, "promote", version, "--force", "--reason=Too few studies for the gate.")
    glve(RELEASE, "prune", "--days=0")
    for folder in ("cache", "logs", "matplotlib", "prefect", "running"):  # none holds a format of this project's
        shutil.rmtree(ROOT / "workspace" / folder, ignore_errors=True)


def main():
    ROOT.mkdir()
    write_data()
    write_workspace()
    with tarfile.open(HERE / f"workspace-{RELEASE}.tar.xz", "w:xz", preset=9) as archive:
        archive.add(ROOT, ".", filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", deep=False))
    answers = {
        name: {"command": command, "output": glve(RELEASE, *command.split())} for name, command in COMMANDS.items()
    }
    (HERE / "answers.json").write_text(json.dumps({"root": str(ROOT), "answers": answers}) + "\n")
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    main()
