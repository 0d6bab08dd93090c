"""`glve monitor` on a long log, from cold: python benchmarks/monitoring.py MODEL [STUDIES]

The records are made up, with a column for each of the model's findings, in files as large as merging leaves them.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from baseline.made_up_log import made_up_log

import glve_cedt
from glve_cedt.components.monitoring.log import TOP_LEVEL, PredictionLog, schema_of
from glve_cedt.components.monitoring.logged_studies import STATES
from glve_cedt.infra.storage.workspace import Workspace

IN_A_FILE = 10_000


def write_log(workspace: Workspace, model: str, studies: int) -> None:
    predictor, log, random = glve_cedt.load(model), PredictionLog(workspace, None), np.random.default_rng(0)
    findings = predictor.model.assessed
    for start in range(0, studies, IN_A_FILE):
        logged, _ = made_up_log(random, IN_A_FILE)
        keys = start + np.arange(IN_A_FILE)
        columns = {name: logged.facts[name].tolist() for name in logged.facts} | {
            "key": keys,
            **{name: [f"{key:024x}" for key in keys] for name in ("study", "accession", "patient")},
            "date": (np.datetime64("2020-01-01") + keys // 500).astype(str),
            "logged_at": [datetime.now(UTC)] * IN_A_FILE,
            "features": list(logged.features.astype(np.float32)),
            **dict.fromkeys(("model", "views", "report"), ["made up"] * IN_A_FILE),
            "revision": [None] * IN_A_FILE,
            **{name: [[]] * IN_A_FILE for name in ("unread", "warnings", "unverified")},
        }
        for place, finding in enumerate(findings):
            columns[f"{finding}_probability"] = logged.probabilities[:, place % 3]
            columns[f"{finding}_state"] = np.array(STATES)[logged.states[:, place % 3]]
        log._write(predictor, TOP_LEVEL, pa.table(columns, schema_of(findings)))


def main(model: str, studies: str = "1000000") -> None:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        write_log(Workspace(Path(folder)), model, int(studies))
        command = [sys.executable, "-m", "glve_cedt", "monitor", "--model", model, "--json"]
        started, peak = time.monotonic(), 0
        process = subprocess.Popen(command, env=os.environ | {"GLVE_HOME": folder}, stdout=output)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, psutil.Process(process.pid).memory_info().rss)
            time.sleep(0.1)
        seconds = time.monotonic() - started
        output.seek(0)
        found = json.load(output)
    drifted = sum(window["drift"] for window in found["windows"])
    print(f"{found['n']:,} studies in {seconds:.0f} s and {peak / 1e9:.2f} GB, without Prefect's server")
    print(f"{drifted} of {len(found['windows']):,} windows drifted, where nothing changes")


if __name__ == "__main__":
    if sys.argv[1:]:
        main(*sys.argv[1:])
    else:
        print("Skipped: give a model's folder.")
