"""The features in sequence, at the gate's defaults. Each step checks the served version and its findings."""

import json

import numpy as np
import pandas as pd
import pytest
from fixtures.pipeline import QUICK, as_options

from glve_cedt.components.data.datasets.demo import PHANTOM_FINDINGS, draw_phantom
from glve_cedt.flows.retrain import retrain

pytestmark = pytest.mark.usefixtures("prefect")

NAME = "glve-cedt"
TRAINING = [*QUICK, "finetune.epochs=14", "reader.check_films=100", "evaluate.test=false"]
ADAPTING = ["adapt.check_films=100", "evaluate.resamples=200"]
AT_HOME = {finding: finding for finding in PHANTOM_FINDINGS}
AT_THE_SITE = {"cardiomegaly": "cardiomegaly", "lung_lesion": "tuberculosis"}  # it doesn't label effusions


def write_studies(table, numbers, columns, shuffled=False):
    rows = []
    for number in numbers:
        random = np.random.default_rng(number)
        findings = [finding for finding in PHANTOM_FINDINGS if random.random() < 0.35]
        draw_phantom(random, findings, "frontal", 96).save(table.parent / f"{number}.png")
        labels = {
            name: int(random.random() < 0.35 if shuffled else drawn in findings) for drawn, name in columns.items()
        }
        rows.append(
            {"id": number, "accession": f"A{number}", "patient": f"P{number}", "frontal": f"{number}.png"} | labels
        )
    studies = pd.DataFrame(rows)
    if columns == AT_HOME:
        studies["split"] = ["test" if number < 5 else "val" if number < 145 else "train" for number in numbers]
    studies.to_csv(table, index=False)


def test_train_promote_adapt_log_retrain_monitor_and_roll_back(run_glve, workspace, tmp_path, monkeypatch):
    def answer(*arguments, status=0):
        return json.loads(run_glve(*arguments, "--json", cwd=tmp_path, status=status).stdout)

    def failed(decision):
        return {check["name"] for check in decision["checks"] if not check["passed"]}

    def assert_serves(version, verified, unverified=()):
        served = answer("predict", "probe.png")
        assessed = {name: of_it for name, of_it in served["assessment"].items() if of_it["state"] != "not_assessed"}
        assert served["model"] == f"{NAME}/{version}"
        assert {name: of_it["verified"] for name, of_it in assessed.items()} == (
            dict.fromkeys(verified, True) | dict.fromkeys(unverified, False)
        )
        assert assessed["pleural_effusion"]["state"] in ("present", "possible")
        assert assessed["cardiomegaly"]["state"] == "absent"
        assert ("not verified at this site" in served["report"]) == bool(unverified)

    monkeypatch.chdir(tmp_path)
    draw_phantom(np.random.default_rng(9), ["pleural_effusion"], "frontal", 96).save(tmp_path / "probe.png")
    adapted = ("cardiomegaly", "tuberculosis"), ("lung_lesion", "pleural_effusion")

    write_studies(tmp_path / "home.csv", range(400), AT_HOME)
    answer("run", "--studies=home.csv", "--preset=tiny", *as_options(TRAINING))
    assert_serves(1, PHANTOM_FINDINGS)
    assert "has no champion" in run_glve("serve", "--port=0", status=2).stderr
    assert answer("promote")["outcome"] == "promoted"
    assert_serves(1, PHANTOM_FINDINGS)

    write_studies(tmp_path / "site.csv", range(1000, 1200), AT_THE_SITE)
    decision = answer("adapt", "--studies=site.csv", "--promote", *as_options(ADAPTING))["decision"]
    assert "champion_studies_clinical_loss" in [check["name"] for check in decision["checks"]]
    assert_serves(2, *adapted)

    write_studies(tmp_path / "wrong.csv", range(2000, 2120), AT_THE_SITE, shuffled=True)
    refusal = answer("adapt", "--studies=wrong.csv", "--promote", *as_options(ADAPTING), status=3)["decision"]
    assert "lost_findings" in failed(refusal)
    assert "only by its number" in run_glve("predict", tmp_path / "probe.png", "--model=candidate", status=2).stderr
    assert_serves(2, *adapted)

    write_studies(tmp_path / "first.csv", range(3000, 3040), AT_THE_SITE)
    assert answer("predict", "--studies=first.csv", "--log", "--out=results.csv")["model"] == f"{NAME}/2"
    sizes = as_options(["monitor.baseline=30", "monitor.window=20"])
    baseline = answer("monitor", *sizes)["baseline"]

    write_studies(tmp_path / "home.csv", range(420), AT_HOME)
    decision = retrain(studies="home.csv", preset="tiny", overrides=[*TRAINING, *ADAPTING]).to_json()
    assert (decision["version"], failed(decision)) == (f"{NAME}/5", {"clinical_gain"}), "adapted, and as good"
    assert "champion_studies_clinical_loss" in failed(answer("promote", "4", status=3)), "which is not adapted"
    assert_serves(2, *adapted)
    assert answer("promote", "--force", "--reason=It has the newer data.")["version"] == f"{NAME}/5"
    assert_serves(5, *adapted)

    write_studies(tmp_path / "second.csv", range(4000, 4030), AT_THE_SITE)
    answer("predict", "--studies=second.csv", "--log", "--out=results.csv")
    assert pd.read_csv(tmp_path / "results.csv")["model"].tolist() == [f"{NAME}/2"] * 40 + [f"{NAME}/5"] * 30
    found = answer("monitor", "--reports=first.csv", *sizes)
    assert (found["model"], found["n"], len(found["windows"]), found["alarms"]) == (f"{NAME}/5", 70, 2, [])
    assert found["baseline"]["means"] == baseline["means"]
    assert found["slices"]["model"][f"{NAME}/2"]["n"] == found["with_reports"] == 40
    assert answer("monitor", "--reset-baseline", *sizes)["windows"] == answer("monitor", *sizes)["windows"] == []

    assert answer("rollback")["version"] == f"{NAME}/2"
    assert_serves(2, *adapted)

    moved = workspace.root.rename(tmp_path / "moved")
    decision = json.loads(run_glve("promote", "5", "--json", home=moved, status=3).stdout)
    assert failed(decision) == {"clinical_gain"}, "a workspace that has moved still has its versions' studies"
