import json
import os
import re
import subprocess
import sys
import time
import urllib.request
from datetime import timedelta

import pytest
from playwright.sync_api import sync_playwright
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.filters import DeploymentFilter, DeploymentFilterId, FlowRunFilter, LogFilter
from prefect.client.schemas.schedules import IntervalSchedule

DEPLOYMENTS = [
    "train-glve-cedt/default",
    "ingest/default",
    "pretrain-glve/default",
    "evaluate/default",
    "reproduce/default",
    "promote/default",
    "sweep/default",
    "adapt/default",
    "monitor/daily",
    "retrain/weekly",
]


def runs_of(prefect, deployment):
    return prefect.read_flow_runs(deployment_filter=DeploymentFilter(id=DeploymentFilterId(any_=[deployment.id])))


def wait_until(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(1)


@pytest.fixture(scope="module", autouse=True)
def workers_need_not_train(up, reuse_steps):
    reuse_steps(up.workspace, but="generate")


@pytest.fixture(scope="module")
def deployed_run(up, prefect):
    """The flow run that the command which `glve up` prints has started, after it has ended."""
    command = [sys.executable, "-m", "prefect", "deployment", "run", "train-glve-cedt/default", "--watch"]
    command += ["-p", 'overrides=["evaluate.gallery=3"]']
    done = subprocess.run(command, env={**os.environ, **up.env}, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    [run] = runs_of(prefect, prefect.read_deployment_by_name("train-glve-cedt/default"))
    return run


def test_up_prints_two_addresses_that_answer(up):
    addresses = re.findall(r"UI: +(http://127\.0\.0\.1:\d+)", up.printed)
    assert len(addresses) == 2 and up.printed.startswith("Starting")
    for address in addresses:
        with urllib.request.urlopen(address) as page:
            assert b"<html" in page.read().lower()


def test_a_deployment_runs_through_the_server_and_the_worker(deployed_run, up, job, prefect, registry_of):
    registry = registry_of(up.workspace)
    assert registry.aliases("glve-cedt-demo") == {"candidate": 1}
    seed = registry.client.get_run(registry.versions("glve-cedt-demo")[0].run_id)
    settings = registry.client.get_run(seed.data.tags["mlflow.parentRunId"]).data.params
    assert (settings["evaluate.gallery"], settings["text.max_tokens"]) == ("3", "12"), "the run's, and the deployment's"
    lines = prefect.read_logs(LogFilter(flow_run_id={"any_": [deployed_run.id]}))
    assert any(job.parameters["iu_xray"] in line.message for line in lines), "the log names the sources"


def test_mlflows_ui_opens_on_the_runs_and_shows_their_verdict(chromium, deployed_run, up):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto(re.search(r"MLflow UI: +(\S+)", up.printed)[1])
        page.get_by_role("link", name=re.compile(r"train guided \w{6}: tiny, synthetic")).first.click(timeout=120_000)
        page.get_by_text("of the test split, in the grounded style").first.wait_for(timeout=120_000)
        page.goto(page.get_by_role("link", name="Model glve-cedt-demo/1").evaluate("link => link.href"))
        page.get_by_text("It knows only the patients").first.wait_for(timeout=120_000)


def test_prefects_ui_describes_each_parameter_and_sums_up_a_run(deployed_run, prefect):
    for name in DEPLOYMENTS:
        parameters = prefect.read_deployment_by_name(name).parameter_openapi_schema["properties"]
        assert all(parameter.get("description") for parameter in parameters.values()), name
    assert prefect.read_flow_run(deployed_run.id).name.startswith("train guided")
    artifacts = prefect.read_artifacts(flow_run_filter=FlowRunFilter(id={"any_": [deployed_run.id]}))
    progress, summary, *validations = sorted(artifacts, key=lambda artifact: artifact.key)
    assert (progress.key, progress.data) == ("train-glve-cedt-progress", 100)
    assert [artifact.key for artifact in validations] == ["validation-chestxray14", "validation-iu-xray"]
    assert all(word in validations[1].data for word in ("no split is empty", "at least 1", "0 of 30 fail"))
    assert "in the grounded style" in summary.data and "[Model glve-cedt-demo/1](http://127.0.0.1" in summary.data
    assert "[Report page](http://127.0.0.1" in summary.data and "/report.html\n" in summary.data


def test_scheduled_runs_never_overlap_and_up_says_why_one_failed(up, prefect):
    weekly = prefect.read_deployment_by_name("retrain/weekly")
    assert weekly.schedules[0].schedule.cron == "0 2 * * 1"
    [on_drift] = prefect.read_automations_by_name("glve-cedt: retrain after drift")
    assert not on_drift.enabled and on_drift.actions[0].deployment_id == weekly.id

    def states():
        return [run.state_name for run in runs_of(prefect, weekly) if run.state_name not in ("Scheduled", "Late")]

    often = IntervalSchedule(interval=timedelta(seconds=2))  # a run takes longer than that just to start
    bad_source = DeploymentScheduleCreate(schedule=often, parameters={"iu_xray": "/no/such/folder"})
    [schedule] = prefect.create_deployment_schedules(weekly.id, [bad_source])
    try:
        wait_until(lambda: len(states()) > 1)
    finally:
        prefect.delete_deployment_schedule(weekly.id, schedule.id)
    wait_until(lambda: "ended as Failed. /no/such/folder doesn't exist." in up.log.read_text())
    [failed] = [run for run in runs_of(prefect, weekly) if run.state_name == "Failed"]
    assert not [
        line for line in prefect.read_logs(LogFilter(flow_run_id={"any_": [failed.id]})) if "Traceback" in line.message
    ]
    assert "Cancelled" in states() and [state for state in states() if state != "Cancelled"] == ["Failed"]


def test_deploy_gives_a_team_server_the_same_deployments(up, job, glve_here, prefect, tmp_path):
    (tmp_path / "settings.yaml").write_text("gate:\n  max_commonest_share: 0.8\n")
    before = {name: prefect.read_deployment_by_name(name).id for name in DEPLOYMENTS}
    arguments = ["--pool=glve", "--config=settings.yaml", "--json", *job.arguments]
    done = glve_here("deploy", *arguments, home=tmp_path / "home", env=up.env, cwd=tmp_path)
    assert json.loads(done.stdout)["deployments"] == DEPLOYMENTS
    after = {name: prefect.read_deployment_by_name(name) for name in DEPLOYMENTS}
    assert {name: deployment.id for name, deployment in after.items()} == before
    assert "gate.max_commonest_share=0.8" in after["promote/default"].parameters["deployed_overrides"]
