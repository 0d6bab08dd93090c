import json
import time

import pytest
from fixtures.pipeline import steps, with_settings

from glve_cedt.flows.sweep import sweep
from glve_cedt.infra.settings_loading import load_settings

pytestmark = pytest.mark.usefixtures("prefect")

TRIES = ["--try=finetune.epochs=1,2", "--try=findings.possible_at=0.2,0.3,0.4", "--set=gate.reserve=0"]


def test_a_killed_sweep_ends_with_all_its_trials_and_registers_nothing(
    job, trained, up, forked, run_glve, registry_of, all_runs, tmp_path
):
    registry, command = registry_of(trained), ["sweep", *job.arguments, *TRIES, "--metric=stated_recall", "--json"]
    aliases, writers, members = registry.aliases("glve-cedt-demo"), steps(trained, "train"), steps(trained, "finetune")
    with forked.started("glve_cedt", *command, output=tmp_path, env=up.env) as process:
        while len(steps(trained, "finetune")) == len(members):
            assert process.is_alive(), (tmp_path / "stderr").read_text()
            time.sleep(0.05)
    shared = steps(trained, "finetune")

    result = json.loads(run_glve(*command).stdout)
    values = [trial["value"] for trial in result["trials"]]
    assert len(values) == 6 and values == sorted(values, reverse=True) and result["best"] == result["trials"][0]
    assert all(trial["low"] <= trial["value"] <= trial["high"] for trial in result["trials"])
    assert steps(trained, "finetune").items() >= shared.items() and len(steps(trained, "finetune")) == len(members) + 2
    assert steps(trained, "train") == writers
    assert registry.aliases("glve-cedt-demo") == aliases and len(registry.versions("glve-reader-demo")) == 1
    children = [run for run in all_runs(registry) if run.data.tags.get("mlflow.parentRunId") == result["run_id"]]
    assert {run.info.run_id for run in children} == {trial["run_id"] for trial in result["trials"]}
    assert "finetune.epochs=1, findings.possible_at=0.3" in [run.info.run_name for run in children]
    best = load_settings(config=result["config"])
    assert (best.preset, best.text.max_tokens, best.evaluate.test) == ("tiny", 12, True)
    assert best.findings.possible_at == result["best"]["settings"]["findings.possible_at"]


def test_a_failed_trial_on_a_worker_ends_no_other(job, workspace, reuse_steps):
    reuse_steps(workspace)
    result = sweep(
        ["train.learning_rate=1e30,0.003"], **with_settings(job, "cluster.workers=2", "cluster.threads=1")
    ).to_json()
    good, failed = result["trials"]
    assert (
        result["metric"] == "bleu_4"
        and good["value"] is not None
        and good["settings"] == {"train.learning_rate": 0.003}
    )
    assert failed["value"] is None and "loss" in failed["error"]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--try=train.epochs=0,1", "train.epochs"),
        ("--try=evaluate.test=true,false", "same for all trials"),
        ("--try=train.epoch=1:2", "Did you mean train.epochs"),
        ("--trials=3", "nothing to sweep"),
    ],
)
def test_bad_input_is_refused_before_any_work(run_glve, workspace, option, message):
    assert message in run_glve("sweep", option, status=2).stderr and not workspace.demo.exists()
