"""A team's MLflow with logins, under names of the team's own."""

import json
import os
import subprocess
import sys
from functools import partial

import pytest
from fixtures.pipeline import train
from mlflow import MlflowClient
from mlflow.server.auth.client import AuthServiceClient

from glve_cedt.infra.servers import HOST, Service, free_port

NAME, EXPERIMENT, PASSWORD = "main.cxr.reports", "/Shared/cxr", "only for this test"
CONFIG = """[mlflow]
default_permission = EDIT
database_uri = sqlite:///logins.db
admin_username = admin
authorization_function = mlflow.server.auth:authenticate_request_basic_auth
auth_cache_ttl_seconds = 600
"""


@pytest.fixture
def server(tmp_path, monkeypatch):
    (tmp_path / "auth.ini").write_text(CONFIG)
    port, log = free_port(0, "--port"), tmp_path / "server.log"
    variables = {
        "MLFLOW_AUTH_CONFIG_PATH": "auth.ini",
        "MLFLOW_AUTH_ADMIN_PASSWORD": PASSWORD,
        "MLFLOW_FLASK_SERVER_SECRET_KEY": "only for this test",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    command = [sys.executable, "-m", "mlflow", "server", "--app-name=basic-auth", f"--host={HOST}", f"--port={port}"]
    command += ["--workers=1", "--backend-store-uri=sqlite:///mlflow.db", "--artifacts-destination=artifacts"]
    with log.open("w") as output:
        process = subprocess.Popen(
            command, cwd=tmp_path, env=os.environ | variables, stdout=output, stderr=output, start_new_session=True
        )
    try:
        service = Service("MLflow", process, log, f"http://{HOST}:{port}")
        service.wait_for("/health")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", service.url)
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
        yield service.url
    finally:
        os.killpg(process.pid, 9)
        process.wait()


def test_edit_rights_are_enough_to_train_promote_and_roll_back(
    server, job, run_glve, reuse_steps, workspace, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "admin")
    AuthServiceClient(server).create_user("editor", PASSWORD)
    client, model = MlflowClient(server, server), f"{NAME}-demo"
    for name in (EXPERIMENT, f"{EXPERIMENT}-releases"):  # whoever creates them may also manage them
        client.create_experiment(name)
    client.create_registered_model(model)

    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "editor")
    monkeypatch.setenv("GLVE_MODEL_NAME", NAME)
    reuse_steps(workspace)
    result = train(job, f"tracking.experiment={EXPERIMENT}", seeds="0,1")
    assert (result["model"], result["reader"]["model"]) == (model, f"{NAME}-reader-demo")
    force = partial(run_glve, "promote", "--force", "--reason=A test.")
    force("1")
    force(f"models:/{model}/2")
    assert client.get_registered_model(model).aliases.keys() == {"candidate", "champion", "previous"}
    run_glve("rollback")

    listed = json.loads(run_glve("models", "--json").stdout)
    assert [set(entry["aliases"]) - {"candidate"} for entry in listed] == [{"champion"}, set()]
    assert {experiment.name for experiment in client.search_experiments()} == {
        "Default",
        EXPERIMENT,
        f"{EXPERIMENT}-releases",
    }
    assert all(registered.name.startswith(NAME) for registered in client.search_registered_models())
