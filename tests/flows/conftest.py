"""Flow tests share one `glve up`, and a few dozen phantoms."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from types import SimpleNamespace
from unittest.mock import patch

import psutil
import pytest

from glve_cedt.components.data.datasets.demo import write_demo_data
from glve_cedt.infra.mlflow.registry import Registry
from glve_cedt.infra.mlflow.tracking import Tracker
from glve_cedt.infra.storage.workspace import Workspace

# Prefect settles its home when it is imported. The tests' must not be the developer's.
PREFECT_HOME = tempfile.TemporaryDirectory()
with patch.dict(os.environ, PREFECT_HOME=PREFECT_HOME.name):
    from prefect import get_client
    from prefect.settings import PREFECT_API_URL, temporary_settings

QUICK = [
    "pretrain.epochs=2",
    "finetune.epochs=2",
    "train.epochs=2",
    "text.max_tokens=12",
    "evaluate.metrics=bleu,clinical,diversity",
    "evaluate.resamples=100",
    "evaluate.gallery=2",
]


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    """The same small training, as a flow's parameters and as a command's arguments."""
    iu_xray, chestxray14 = write_demo_data(tmp_path_factory.mktemp("phantoms"), studies=48, labelled=40, seed=0)
    parameters = {"iu_xray": str(iu_xray), "chestxray14": str(chestxray14), "preset": "tiny", "seeds": "0"}
    arguments = [f"--{name.replace('_', '-')}={value}" for name, value in parameters.items()]
    return SimpleNamespace(
        parameters=parameters | {"overrides": QUICK}, arguments=[*arguments, *(f"--set={one}" for one in QUICK)]
    )


@pytest.fixture(scope="session")
def up(job, tmp_path_factory):
    """At the end, it checks that Ctrl-C leaves no process behind."""
    root = tmp_path_factory.mktemp("up")
    home = root / "workspace"
    command = [sys.executable, "-m", "glve_cedt", "up", "--prefect-port=0", "--mlflow-port=0", *job.arguments]
    with (root / "up.log").open("w") as log:
        process = subprocess.Popen(command, env={**os.environ, "GLVE_HOME": str(home)}, stdout=log, stderr=log)
    try:
        while "Ctrl-C" not in (printed := (root / "up.log").read_text()):
            assert process.poll() is None, printed
            time.sleep(0.5)
        api = re.search(r"export PREFECT_API_URL=(\S+)", printed)[1]
        yield SimpleNamespace(
            workspace=Workspace(home),
            printed=printed,
            api=api,
            env={"PREFECT_API_URL": api, "PREFECT_HOME": str(root / "client")},
        )
    finally:
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=120) == 0
    variables = (one.info["environ"] or {} for one in psutil.process_iter(["environ"]))
    assert not any(one.get("GLVE_HOME") == str(home) for one in variables)


@pytest.fixture(scope="module")
def prefect(up):
    """A client of the shared server. Flows that are called in this process report to it too."""
    with temporary_settings({PREFECT_API_URL: up.api}), get_client(sync_client=True) as client:
        yield client


@pytest.fixture(scope="session")
def registry_of():
    return lambda workspace: Registry(Tracker(workspace))


@pytest.fixture(scope="session")
def all_runs():
    def search(registry):
        return registry.client.search_runs([registry.tracker.experiment("glve-cedt")])

    return search
