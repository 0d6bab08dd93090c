import json
import os
import re
import signal
import time
from collections import Counter
from functools import partial
from pathlib import Path

import psutil
import pytest
from fixtures.faults import die_after, limit_file_size
from fixtures.pipeline import as_options, train

from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.mlflow.tracking import Tracker
from glve_cedt.infra.servers import free_port, mlflow_ui
from glve_cedt.infra.storage.workspace import Workspace

CHECKPOINTS = "glve_cedt.components.training.checkpoints"
ROOM_FOR_PRETRAINING = 3_000_000  # its checkpoints are smaller than this many bytes, and the writer's are larger


def test_a_run_that_is_killed_in_training_and_registering_ends_as_an_unbroken_one(
    job, up, prefect, forked, finished, workspace, registry_of, all_runs, tmp_path
):
    registry = registry_of(workspace)
    mark = "evaluate.gallery=4"  # tells this test's flow runs from the others on the server

    def run_with(fault, status):
        arguments = ["run", *job.arguments, f"--set={mark}"]
        with forked.started("glve_cedt", *arguments, output=tmp_path, env=up.env, prepare=fault) as process:
            done = forked.ended(process, tmp_path)
        assert done.status == status, done.stderr
        return done.stderr

    def kill_after(function, **when):
        return run_with(partial(die_after, function, **when), -signal.SIGKILL)

    kill_after(f"{CHECKPOINTS}.write_snapshot", calls=5)  # amid pretraining's second checkpoint
    log = run_with(partial(limit_file_size, ROOM_FOR_PRETRAINING), status=1)
    assert "resuming after epoch 1" in log and "Finished work is kept" in log and log.count("Error:") == 1
    kill_after(f"{CHECKPOINTS}.save_checkpoint")  # the writer's first, before it is logged
    log = kill_after("mlflow.MlflowClient.create_model_version", model="glve-cedt-demo")  # before it gets its scores
    assert "resuming after epoch 1" in log
    [seed] = train(job, mark)["seeds"]

    assert seed["test"] == finished.result["seeds"][0]["test"]
    [version] = registry.versions("glve-cedt-demo")
    assert version.tags["identity"] == registry_of(finished.workspace).version("glve-cedt-demo", 1).tags["identity"]
    assert registry.aliases("glve-cedt-demo") == {"candidate": 1} and "test_bleu_4" in version.tags
    assert len(registry.versions("glve-extractor-demo")) == 1
    assert list(registry.download(version).rglob("weights.safetensors"))

    runs = all_runs(registry)
    assert [run.info.status for run in runs] == ["FINISHED"] * 4
    for run in runs:
        epochs = [1, 2, 3, 4] if run.info.run_id == seed["run_id"] else [1, 2]
        for name in run.data.metrics:
            points = [point.step for point in registry.client.get_metric_history(run.info.run_id, name)]
            assert sorted(points) == {"epoch_": epochs, "curves": [1, 2, 3, 4]}.get(name[:6], [0]), name
    flow_runs = [run for run in prefect.read_flow_runs() if mark in (run.parameters.get("overrides") or ())]
    assert Counter(run.state_name for run in flow_runs) == {"Crashed": 3, "Failed": 1, "Completed": 1}


def test_a_remote_mlflow_gets_no_patient_data_and_may_be_away_for_a_while(
    job, prefect, reuse_steps, workspace, monkeypatch, tmp_path
):
    reuse_steps(workspace)
    remote, port = Workspace(tmp_path / "remote"), free_port(0, "")
    Tracker(remote)
    url = f"http://127.0.0.1:{port}"

    def uploaded():
        return b"".join(path.read_bytes() for path in (remote.mlflow / "artifacts").rglob("*") if path.is_file())

    with monkeypatch.context() as impatient, pytest.raises(GlveError, match=rf"{port}.*Finished work is kept"):
        impatient.setenv("MLFLOW_TRACKING_URI", url)
        impatient.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        train(job)

    with mlflow_ui(remote, port):  # it is not waited for, so the flow finds it away at first
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        page = Path(train(job)["page"]).read_bytes()
        private = uploaded()
        assert not list(remote.mlflow.rglob("reports-*.csv"))
        assert train(job, "tracking.upload_patient_data=true")["model_version"] == 1

    assert b"<html" in private
    for patient_data in (b"data:image/jpeg", b"No pneumothorax. Synthetic phantom."):  # how references end
        assert patient_data in page and patient_data not in private
    assert b"data:image/jpeg" in uploaded() and list(remote.mlflow.rglob("reports-test.csv"))


@pytest.mark.parametrize(("workers", "everyone"), [(1, True), (2, False)], ids=["as a cluster does", "only the flow"])
def test_status_follows_a_run_and_sigterm_writes_its_checkpoints(
    job, up, prefect, forked, glve_here, reuse_steps, workspace, tmp_path, workers, everyone
):
    def status():
        return json.loads(glve_here("status", "--json", home=workspace.root).stdout)

    reuse_steps(workspace, but="train")
    endless = ["train.epochs=9999", "train.patience=9999", "train.batch_size=1", f"cluster.workers={workers}"]
    arguments = ["run", *job.arguments, "--seeds=0,1", *as_options(endless)]
    with forked.started("glve_cedt", *arguments, output=tmp_path, env=up.env) as flow:
        while not (flows := status()) or len(re.findall(r"of 2, epoch (?!1 )", flows[0]["stage"])) < workers:
            assert flow.is_alive(), (tmp_path / "stderr").read_text()
            time.sleep(0.5)
        children = psutil.Process(flow.pid).children(recursive=True)
        for pid in [flow.pid, *(child.pid for child in children if everyone)]:
            os.kill(pid, signal.SIGTERM)
        done = forked.ended(flow, tmp_path)

    [running] = flows
    assert running["flow"] == "train-glve-cedt" and "train the writer, seed 1 of 2, epoch" in running["stage"]
    assert running["run_id"] and 0 < running["done"] < running["total"] and running["seconds_left"] > 600
    assert done.status == -signal.SIGTERM and "This run takes about" in done.stderr
    assert done.stderr.count("Told to stop") == len(list(workspace.steps.glob("train-*/checkpoints"))) == workers
    assert status() == [] and not psutil.wait_procs(children, timeout=30)[1]
    assert any("seed 1 of 2" in (artifact.description or "") for artifact in prefect.read_artifacts())
