"""Members and seeds on Dask workers. They must give what the finished workspace got without workers."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
from fixtures.pipeline import steps, with_settings

from glve_cedt.flows.runtime.supervision import task_runs
from glve_cedt.infra.servers import free_port
from glve_cedt.infra.storage import s3
from glve_cedt.infra.storage.workspace import Workspace


def results(document):
    return [{name: value for name, value in seed.items() if name != "run_id"} for seed in document["seeds"]]


def identities(registry):
    return [version.tags["identity"] for version in registry.versions("glve-cedt-demo")]


def has_open(process, file_name):
    return any(Path(file.path).name == file_name for file in process.open_files())


def test_two_local_workers_give_the_sequential_result_though_one_is_killed(
    job, up, prefect, forked, finished, reuse_steps, workspace, registry_of, all_runs, tmp_path
):
    reuse_steps(workspace, but="train")
    registry = registry_of(workspace)
    arguments = ["run", *job.arguments, "--seeds=0,1", "--set=cluster.workers=2", "--set=cluster.threads=1", "--json"]
    with forked.started("glve_cedt", *arguments, output=tmp_path, env=up.env) as process:
        while not (checkpoints := list(workspace.steps.glob("train-*/checkpoints/epoch-*"))):
            assert process.is_alive(), (tmp_path / "stderr").read_text()
            time.sleep(0.02)
        flow = psutil.Process(process.pid)
        children = flow.children(recursive=True)
        step_lock = checkpoints[0].parents[1].name
        [worker] = [child for child in children if has_open(child, step_lock)]
        worker.kill()
        survivors = [flow, *(child for child in children if child != worker)]
        listening = {socket.laddr.ip for survivor in survivors for socket in survivor.net_connections()}
        done = forked.ended(process, tmp_path)

    assert done.status == 0, done.stderr
    assert "resuming after epoch" in done.stderr and listening == {"127.0.0.1"}
    assert results(json.loads(done.stdout)) == results(finished.result)
    assert identities(registry) == identities(registry_of(finished.workspace))
    assert [run.info.status for run in all_runs(registry)] == ["FINISHED"] * 5
    assert not psutil.wait_procs(children, timeout=30)[1]
    flow_run = registry.client.get_run(json.loads(done.stdout)["run_id"]).data.tags["prefect_flow_run"]
    names = {run.name for run in task_runs(prefect, [flow_run])}
    assert "train writer and write reports, seed 1" in names and "train writer, seed 1" not in names
    used = json.loads(registry.tracker.get(json.loads(done.stdout)["run_id"]).text("steps.json"))
    assert steps(workspace, "train").keys() <= set(used), "or pruning would take the workers' steps for unused"


def test_a_schedulers_worker_needs_only_s3_and_mlflow(
    job, up, forked, run_glve, finished, reuse_steps, bucket, workspace, registry_of, tmp_path
):
    reuse_steps(workspace, but="train")
    for member in workspace.steps.glob("finetune-*"):
        shutil.rmtree(member)
    s3.upload(Path(job.parameters["iu_xray"]), f"{bucket}/iu-xray")
    port = free_port(0, "")
    address = f"tcp://127.0.0.1:{port}"
    arguments = ["run", *job.arguments, f"--iu-xray={bucket}/iu-xray", f"--set=cluster.scheduler={address}", "--json"]
    env = up.env | {"MLFLOW_TRACKING_URI": registry_of(workspace).tracker.uri}
    assert "storage.uri" in run_glve(*arguments, env=env, status=2).stderr

    elsewhere = Workspace(tmp_path / "elsewhere")
    commands = [["scheduler", f"--port={port}"], ["worker", address, "--nthreads=1", "--no-nanny"]]
    options = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    variables = env | {"GLVE_HOME": str(elsewhere.root)}
    with ExitStack() as stack:
        for command in commands:
            stack.enter_context(forked.started("dask", *command, *options, output=tmp_path / command[0], env=variables))
        done = run_glve(*arguments, f"--set=storage.uri={bucket}/work", env=env)

    assert results(json.loads(done.stdout)) == results(finished.result)[:1]
    assert "Training the reader" not in done.stderr and "Training the writer" not in done.stderr
    assert all(list(elsewhere.steps.glob(f"{kind}-*/step.json")) for kind in ("finetune", "train"))


SCRIPT = """
import logging
from glve_cedt.flows.train import train_glve_cedt

logging.getLogger("glve_cedt").addHandler(logging.StreamHandler())
print("started")
train_glve_cedt(**{parameters!r})
"""


def test_members_train_side_by_side_for_a_script_without_a_guard(job, up, workspace, registry_of, all_runs, tmp_path):
    labels_alone = with_settings(job, "reader.members=2", "cluster.workers=2", iu_xray=None)
    (tmp_path / "script.py").write_text(SCRIPT.format(parameters=labels_alone))
    done = subprocess.run(
        [sys.executable, tmp_path / "script.py"], env=os.environ | up.env, capture_output=True, text=True
    )
    assert done.returncode == 0 and done.stdout == "started\n", done.stderr
    assert all(f"[guided] Training the reader, member {member} of 2" in done.stderr for member in (1, 2))
    [reader] = [run for run in all_runs(registry_of(workspace)) if "best_epoch" in run.data.metrics]
    assert reader.data.tags["reused"] == "False"
    assert len(registry_of(workspace).client.get_metric_history(reader.info.run_id, "epoch_member_2_val_loss")) == 2
