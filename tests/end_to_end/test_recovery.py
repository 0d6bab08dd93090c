import os
import resource
import signal
import subprocess
import sys
from collections import Counter
from unittest.mock import patch

import pytest
from fixtures.pipeline import with_settings

from glve_cedt.flows.train import train_glve_cedt
from glve_cedt.infra.mlflow.client import TrackingError
from glve_cedt.infra.mlflow.tracking import Tracker
from glve_cedt.infra.servers.local import free_port, mlflow_ui
from glve_cedt.infra.storage.workspace import Workspace

# Runs `glve`, and sends it SIGKILL when the named function has returned so many times.
KILLING = """
import itertools, os, pkgutil, signal, sys
from glve_cedt.flows.cli.main import main

(home, _, name), count = sys.argv.pop(1).rpartition("."), int(sys.argv.pop(1))
owner, calls = pkgutil.resolve_name(home), itertools.count(1)
function = getattr(owner, name)

def then_die(*arguments, **named):
    result = function(*arguments, **named)
    if next(calls) == count:
        os.kill(os.getpid(), signal.SIGKILL)
    return result

setattr(owner, name, then_die)
main()
"""
KILLS = {
    "ingestion, with one manifest of two written": ("glve_cedt.components.data.ingestion.ingest.write_manifest", 1),
    "pretraining, amid the second checkpoint": ("glve_cedt.components.training.checkpoints.write_snapshot", 5),
    "training, between a checkpoint and its logging": ("glve_cedt.components.training.checkpoints.save_checkpoint", 1),
    "registration, between a new version and its scores": ("mlflow.MlflowClient.create_model_version", 1),
}


def test_a_run_that_is_killed_in_every_stage_ends_as_an_unbroken_one(
    job, up, prefect, glve, workspace, registry_of, all_runs, tmp_path
):
    broken = Workspace(tmp_path / "broken")
    mark = "evaluate.gallery=1"  # tells this test's flow runs from the others on the server
    arguments = ["run", *job.arguments, f"--set={mark}"]

    def kill(function, count):
        command = [sys.executable, "-c", KILLING, function, str(count), *arguments]
        env = {**os.environ, **up.env, "GLVE_HOME": str(broken.root)}
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=900)
        assert done.returncode == -signal.SIGKILL, done.stderr
        return done.stderr

    def fill_the_disk():  # pretraining's checkpoints fit, and training's don't
        resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, 3_000_000))

    ingestion, pretraining, training, registration = KILLS.values()
    kill(*ingestion)
    kill(*pretraining)
    full = glve(*arguments, home=broken.root, env=up.env, status=1, preexec_fn=fill_the_disk).stderr
    assert "Pretraining: resuming after epoch 1" in full and "Finished work is kept" in full
    kill(*training)
    assert "Seed 0: resuming after epoch 1" in kill(*registration)
    with patch.dict(os.environ, GLVE_HOME=str(broken.root)):
        result = train_glve_cedt(**with_settings(job, mark)).to_json()

    unbroken = train_glve_cedt(**with_settings(job, mark))
    assert result["test"] == unbroken.to_json()["test"]
    registry = registry_of(broken)
    [version], [_] = registry.versions("glve-cedt-demo"), registry.versions("glve-extractor-demo")
    [weights] = registry.download(version).rglob("weights.safetensors")
    assert weights.read_bytes() == (unbroken.best.model.stored.folder / "weights.safetensors").read_bytes()
    assert registry.aliases("glve-cedt-demo") == {"candidate": 1} and "test_bleu_4" in version.tags

    runs = all_runs(registry)
    assert [run.info.status for run in runs] == ["FINISHED"] * 4
    for run in runs:
        for name in run.data.metrics:
            points = [point.step for point in registry.client.get_metric_history(run.info.run_id, name)]
            assert sorted(points) == ([1, 2] if name.startswith("epoch_") else [0]), name
    ours = [run for run in prefect.read_flow_runs() if mark in (run.parameters.get("overrides") or ())]
    assert Counter(run.state_name for run in ours) == {"Crashed": 4, "Failed": 1, "Completed": 2}


def test_a_remote_mlflow_gets_no_patient_data_and_may_be_away_for_a_while(
    job, prefect, workspace, monkeypatch, tmp_path
):
    remote, port = Workspace(tmp_path / "remote"), free_port(0, "")
    Tracker(remote)

    def uploaded():
        return b"".join(path.read_bytes() for path in (remote.mlflow / "artifacts").rglob("*") if path.is_file())

    with mlflow_ui(remote, port) as server:
        server.wait_for("/health")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
        private = train_glve_cedt(**job.parameters)
        reference = private.examples[0].reference.split(". ")[-1].encode()
        assert b"data:image/jpeg" in private.page.read_bytes()
        assert b"<html" in uploaded() and b"data:image/jpeg" not in uploaded() and reference not in uploaded()
        assert not list(remote.mlflow.rglob("reports-*.csv"))

    with monkeypatch.context() as impatient, pytest.raises(TrackingError, match=rf"{port}.*Finished work is kept"):
        impatient.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        train_glve_cedt(**job.parameters)

    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    with mlflow_ui(remote, port):  # not waited for: the flow finds it away
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
        assert train_glve_cedt(**with_settings(job, "tracking.upload_patient_data=true")).best.version.number == 1
    assert b"data:image/jpeg" in uploaded() and list(remote.mlflow.rglob("reports-test.csv"))
