"""The Python calls that take or give DataFrames, against `glve predict` on the same studies. Each starts cold.

Usage: python benchmarks/notebook.py MODEL MANIFEST, with an exported folder and a manifest of 1,000 studies.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from glve_cedt.components.data.manifest import read_manifest, read_studies

SIZES = (100, 1000)
OPENING = "import sys, time, glve_cedt, pandas; studies = pandas.read_csv('studies.csv'); "
CALLS = {
    "model.predict(DataFrame)": "glve_cedt.load('./model').predict(studies)",
    "model.predict(path)": "glve_cedt.load('./model').predict('studies.csv')",
    "results": "glve_cedt.results(sys.argv[1])",
    "score(DataFrame, DataFrame)": "glve_cedt.score(pandas.read_csv('out.csv'), studies)",
}
GLVE = ("-m", "glve_cedt")


def timed(folder: Path, *arguments: str) -> tuple[float, str]:
    started, env = time.perf_counter(), os.environ | {"GLVE_HOME": str(folder / "workspace")}
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=env, capture_output=True, text=True, check=True)
    return time.perf_counter() - started, done.stdout


def main(model: str, manifest: str, size: int, folder: Path) -> None:
    shutil.copytree(model, folder / "model", ignore=shutil.ignore_patterns("seen.json"))  # so the audit takes them all
    rows = [
        {"id": study.id, "patient": study.patient, "report": study.report}
        | {image.view: image.uri for image in study.images}
        for study in read_studies(read_manifest(manifest))[:size]
    ]
    pd.DataFrame(rows).to_csv(folder / "studies.csv", index=False)
    audit = json.loads(timed(folder, *GLVE, "evaluate", "--studies=studies.csv", "--model=./model", "--json")[1])
    command, _ = timed(folder, *GLVE, "predict", "--studies=studies.csv", "--model=./model", "--out=out.csv")
    print(f"{len(rows):,} studies, of which the audit has {audit['n']:,}: glve predict takes {command:.1f} s")
    for name, call in CALLS.items():
        started = time.time()
        taken, ended = timed(folder, "-c", f"{OPENING}{call}; print(time.time())", audit["run_id"])
        ratios = (float(ended) - started) / command, taken / command
        print(f"  {name}: {ratios[0]:.2f} times that to its result, and {ratios[1]:.2f} to Python's exit", flush=True)
    taken, _ = timed(folder, *GLVE, "compare", audit["run_id"], audit["run_id"])
    print(f"  glve compare: {taken / command:.2f} times that")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        print(f"Skipped. {__doc__.splitlines()[-1]}")
        sys.exit()
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            main(sys.argv[1], sys.argv[2], size, Path(folder))
