"""Writes `workspace-RELEASE.tar.xz` by running the released code, which it takes from the git history.

`answers-RELEASE.json` holds what that release prints for each of its commands below, run in order after the archive
was made. All data is synthetic.

Usage: python tests/compatibility/write_workspace.py c7c9bb8|056d952|a306606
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
SIDE = 64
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
RUN = ["run", "--chestxray14=data/chestxray14", "--preset=tiny", *(f"--set={setting}" for setting in SMALL)]
REPORTS = "--iu-xray=data/iu-xray"
FORCE = ["--force", "--reason=Too few studies for the gate."]
AUDIT = "evaluate --metrics=bleu,clinical --set=evaluate.resamples=100 --set=evaluate.gallery=1"


def python(commit, *arguments, home="workspace"):
    """Run Python in ROOT with the package as it was at `commit`, and return what it prints."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=HERE.parents[1])
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            tar.extractall(folder, filter="data")
        for part in ("components", "flows", "infra", "models"):
            Path(folder, part).rename(Path(folder, "glve_cedt", part))
        env = {**os.environ, "PYTHONPATH": folder, "GLVE_HOME": str(ROOT / home), "LOGNAME": "unknown"}
        return subprocess.check_output([sys.executable, *arguments], cwd=ROOT, env=env, text=True)


def glve(commit, *arguments, home="workspace"):
    return json.loads(python(commit, "-m", "glve_cedt", *arguments, "--json", home=home))


def draw(commit, folder, studies, labelled, seed):
    module = "demo" if commit == "c7c9bb8" else "datasets.demo"
    imports = f"from pathlib import Path; from glve_cedt.components.data.{module} import write_demo_data"
    python(commit, "-c", f"{imports}; write_demo_data(Path('{folder}'), {studies}, {labelled}, {seed})")
    for path in (ROOT / folder).rglob("*.png"):
        Image.open(path).resize((SIDE, SIDE)).save(path, optimize=True)


def list_studies(header, folder):
    """Write `studies.csv`, with the images of the folder's first eight studies."""
    rows = [header]
    for number in range(1, 9):
        images = sorted(str(path.relative_to(ROOT)) for path in (ROOT / folder).rglob(f"CXR{number}_*.png"))
        rows.append(",".join([str(number), *images]))
    (ROOT / "studies.csv").write_text("\n".join(rows))


def prune(commit, home):
    glve(commit, "prune", "--days=0", home=home)
    for folder in ("cache", "logs", "matplotlib", "prefect", "running"):  # none holds a format of this project's
        shutil.rmtree(ROOT / home / folder, ignore_errors=True)


def write_c7c9bb8(release):
    """In `workspace`, commit 91021e6 trains version 1, of format 1, and the release versions 2 and 3, of format 2.

    Versions 1 and 2 become the champion in turn. Returns the commands to record, by workspace and by name.
    """
    draw(release, "data", studies=100, labelled=30, seed=0)
    list_studies("id,frontal,lateral", "data")
    glve("91021e6", *RUN, REPORTS, "--seeds=0")
    glve(release, *RUN, REPORTS, "--seeds=0,1", "--set=finetune.epochs=10")
    for version in ("1", "2"):
        glve(release, "promote", version, *FORCE)
    prune(release, "workspace")
    return {
        "workspace": {
            "models": "models",
            "predict 1": "predict --studies=studies.csv --model=1",
            "predict 2": "predict --studies=studies.csv --model=champion",
            "predict 3": "predict --studies=studies.csv --model=candidate",
            "compare": "compare champion previous --metrics=bleu,clinical",
            "promote": "promote 3 --force --reason=Newer.",
            "first rollback": "rollback",
            "second rollback": "rollback",
        }
    }


def write_056d952(release):
    """`workspace` has two models, each with a writer and a reader of its own, which become the champion in turn.

    `exported` is the second model, and `readers` is a workspace with only a reader that was trained on labels alone.
    No model has seen the studies in `elsewhere`. Returns the commands to record, by workspace and by name.
    """
    draw(release, "data", studies=100, labelled=60, seed=0)
    draw(release, "elsewhere", studies=24, labelled=16, seed=1)
    list_studies("id,image 1,image 2", "elsewhere")
    run = [*RUN, "--set=finetune.epochs=10", "--set=reader.check_films=60", "--set=evaluate.resamples=100"]
    glve(release, *run, REPORTS, "--seeds=0", "--set=reader.members=1")
    glve(release, *run, REPORTS, "--seeds=1", "--set=reader.members=2")
    for version in ("1", "2"):
        glve(release, "promote", version, *FORCE)
    glve(release, "export", "exported")
    prune(release, "workspace")
    glve(release, *run, "--set=reader.members=1", home="readers")
    prune(release, "readers")
    return {
        "workspace": {
            "models": "models",
            "predict 1": "predict --studies=studies.csv --model=previous",
            "predict 2": "predict --studies=studies.csv",
            "predict 2, conventional": "predict --studies=studies.csv --style=conventional",
            "predict with reader 1": "predict --studies=studies.csv --model=glve-reader-demo/1",
            "audit": f"{AUDIT} --iu-xray=elsewhere/iu-xray --on=all",
            "rollback": "rollback",
            "promote": "promote 2 --force --reason=Again.",
        },
        "empty": {
            "predict with the export": "predict --studies=studies.csv --model=exported",
            "audit the export": f"{AUDIT} --model=exported --iu-xray=data/iu-xray --on=all",
        },
        "readers": {
            "readers": "models",
            "predict with a reader alone": "predict --studies=studies.csv",
            "audit a reader alone": f"{AUDIT} --chestxray14=elsewhere/chestxray14 --on=all",
        },
    }


def write_a306606(release):
    """`workspace` has a champion whose reader has CNNs of its own, its prediction log, and a reader that is frozen.

    `exported` is the champion. Returns the commands to record, by workspace and by name.
    """
    draw(release, "data", studies=100, labelled=60, seed=0)
    draw(release, "elsewhere", studies=24, labelled=16, seed=1)
    list_studies("id,image 1,image 2", "elsewhere")
    run = [*RUN, "--set=finetune.epochs=10", "--set=reader.check_films=60", "--set=evaluate.resamples=100"]
    glve(release, *run, REPORTS, "--seeds=0", "--set=reader.members=2")
    glve(release, "promote", "1", *FORCE)
    glve(release, "predict", "--studies=studies.csv", "--log")
    glve(release, "export", "exported")
    glve(release, *run, "--set=reader.members=2", "--set=reader.tune=none")
    prune(release, "workspace")
    return {
        "workspace": {
            "predict": "predict --studies=studies.csv --no-input-check",
            "predict, conventional": "predict --studies=studies.csv --no-input-check --style=conventional",
            "predict with a frozen reader": "predict --studies=studies.csv --no-input-check --model=candidate",
        },
        "empty": {"predict with the export": "predict --studies=studies.csv --no-input-check --model=exported"},
    }


def main(release):
    write = {"c7c9bb8": write_c7c9bb8, "056d952": write_056d952, "a306606": write_a306606}[release]
    ROOT.mkdir()
    commands = write(release)
    with tarfile.open(HERE / f"workspace-{release}.tar.xz", "w:xz", preset=9) as archive:
        archive.add(ROOT, ".", filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", deep=False))
    answers = {}
    for home, named in commands.items():
        for name, command in named.items():
            answers[name] = {"command": command, "home": home, "output": glve(release, *command.split(), home=home)}
    (HERE / f"answers-{release}.json").write_text(json.dumps({"root": str(ROOT), "answers": answers}) + "\n")
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    main(sys.argv[1])
