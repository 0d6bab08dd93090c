"""Seeds on Dask workers, through the command line."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
import torch
from fixtures.pipeline import with_settings

from glve_cedt.flows.train import train_glve_cedt
from glve_cedt.infra.servers.local import free_port
from glve_cedt.infra.storage import s3
from glve_cedt.infra.storage.workspace import Workspace

TWO_SEEDS = ["--seeds=0,1", "--set=train.epochs=4", "--set=cluster.threads=1", "--json"]


@pytest.fixture(scope="module")
def sequential(job, prefect, tmp_path_factory):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLVE_HOME", str(tmp_path_factory.mktemp("sequential")))
        outcome = train_glve_cedt(**with_settings(job, "train.epochs=4", seeds="0,1"))
    torch.set_num_threads(threads)
    return outcome


def results(document):
    return [{name: value for name, value in seed.items() if name != "run_id"} for seed in document["seeds"]]


def test_two_local_workers_give_the_sequential_result_though_one_is_killed(
    job, up, prefect, sequential, workspace, registry_of, all_runs, tmp_path
):
    command = [sys.executable, "-m", "glve_cedt", "run", *job.arguments, *TWO_SEEDS, "--set=cluster.workers=2"]
    log = tmp_path / "log"
    with log.open("w") as errors:
        env = {**os.environ, **up.env, "OMP_NUM_THREADS": "1"}
        flow = psutil.Popen(command, env=env, stdout=subprocess.PIPE, stderr=errors)
    while not (saved := list(workspace.steps.glob("train-*/checkpoints/epoch-*"))):
        assert flow.poll() is None, log.read_text()
        time.sleep(0.02)
    started, lock = flow.children(recursive=True), saved[0].parents[1].name
    [worker] = (one for one in started if any(Path(file.path).name == lock for file in one.open_files()))
    worker.kill()
    listening = {socket.laddr.ip for one in (flow, *started) if one != worker for socket in one.net_connections()}
    output, _ = flow.communicate(timeout=600)

    assert flow.returncode == 0 and "Traceback" not in log.read_text(), log.read_text()
    assert "resuming after epoch" in log.read_text() and listening == {"127.0.0.1"}
    assert results(json.loads(output)) == results(sequential.to_json())
    registry = registry_of(workspace)
    identities = [version.tags["identity"] for version in registry.versions("glve-cedt-demo")]
    assert identities == [seed.model.stored.fingerprint for seed in sequential.seeds]
    assert [run.info.status for run in all_runs(registry)] == ["FINISHED"] * 5
    assert not psutil.wait_procs(started, timeout=30)[1]


def test_a_schedulers_workers_need_only_s3_and_mlflow(
    job, up, prefect, glve_here, sequential, bucket, workspace, registry_of, tmp_path
):
    sources = {name: f"{bucket}/{name}" for name in ("iu_xray", "chestxray14")}
    for name, uri in sources.items():
        s3.upload(Path(job.parameters[name]), uri)
    env = up.env | {"MLFLOW_TRACKING_URI": registry_of(workspace).tracker.uri, "OMP_NUM_THREADS": "1"}
    port = free_port(0, "")
    address = f"tcp://127.0.0.1:{port}"
    arguments = ["run", *job.arguments, *TWO_SEEDS, f"--set=cluster.scheduler={address}"]
    arguments += [f"--{name.replace('_', '-')}={uri}" for name, uri in sources.items()]
    assert "storage.uri" in glve_here(*arguments, home=workspace.root, env=env, status=2).stderr

    with ExitStack() as stack:
        worker = ["worker", address, "--nthreads=1", "--no-nanny"]
        for name, command in {"scheduler": ["scheduler", f"--port={port}"], "first": worker, "second": worker}.items():
            options = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
            variables = {**os.environ, **env, "GLVE_HOME": str(tmp_path / name)}
            process = stack.enter_context(
                subprocess.Popen([sys.executable, "-m", "dask", *command, *options], env=variables)
            )
            stack.callback(process.kill)
        done = glve_here(*arguments, f"--set=storage.uri={bucket}/work", home=workspace.root, env=env)

    assert results(json.loads(done.stdout)) == results(sequential.to_json())
    trained = [list(Workspace(tmp_path / name).steps.glob("train-*/checkpoints")) for name in ("first", "second")]
    assert sum(map(len, trained)) == 2 and not list(workspace.steps.glob("train-*/checkpoints"))
