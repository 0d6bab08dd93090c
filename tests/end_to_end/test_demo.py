"""One `glve demo`, as a new user runs it, but shorter. `.ci/wheel` runs it with its defaults."""

import itertools
import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from fixtures.pipeline import as_options

import glve_cedt
from glve_cedt.components.data.datasets.phantoms import PHANTOM_FINDINGS, draw_phantom
from glve_cedt.components.text.labeller.labels import stated
from glve_cedt.infra.storage.workspace import Workspace

SHORTER = ["pretrain.epochs=4", "reader.members=2", "reader.check_films=40", "train.epochs=3"]
SHORTER += ["evaluate.metrics=bleu,rouge,cider,clinical,diversity", "evaluate.gallery=2"]


@pytest.fixture(scope="module")
def demo(glve, tmp_path_factory):
    root = tmp_path_factory.mktemp("demo")
    (root / "user").mkdir()
    shorter = ["--seeds=0", *as_options(SHORTER)]
    done = glve(
        "demo", *shorter, "--json", home=root / "workspace", env={"HOME": str(root / "user")}, cwd=root / "user"
    )
    return SimpleNamespace(
        home=root / "workspace",
        user_home=root / "user",
        result=json.loads(done.stdout),
        log=done.stderr,
    )


@pytest.mark.parametrize("views", [("frontal", "lateral"), ("frontal",)])
def test_the_demo_model_names_the_findings_of_unseen_phantoms(demo, views, monkeypatch):
    monkeypatch.setenv("GLVE_HOME", str(demo.home))
    model, random = glve_cedt.load("candidate"), np.random.default_rng(2026)
    cases = [set(findings) for count in range(4) for findings in itertools.combinations(PHANTOM_FINDINGS, count)] * 5
    reports = [model.report(*(draw_phantom(random, case, view, 128) for view in views)) for case in cases]
    for finding in PHANTOM_FINDINGS:
        right = [(finding in stated(report)) == (finding in case) for case, report in zip(cases, reports, strict=True)]
        assert np.mean(right) >= 0.9, finding


def test_the_model_beats_the_baselines(demo):
    result = demo.result
    assert result["synthetic"] and result["model"] == "glve-cedt-demo" and "synthetic demo data" in demo.log
    for baseline in ("constant", "shuffled"):
        assert result["test"]["clinical_micro_f1"]["mean"] > result["baselines"][baseline]["clinical_micro_f1"] + 0.3
    assert all(seed["val_loss"] < seed["val_loss_shuffled"] for seed in result["seeds"])
    assert result["pretraining"]["auroc_cardiomegaly"] > 0.9


def test_the_grounded_style_and_the_reader_are_scored_too(demo):
    grounded, reader = demo.result["grounded"], demo.result["reader"]
    assert grounded["false_denial_rate"]["mean"] <= 0.12 and grounded["decided_share"]["best"] > 0.9
    assert (
        grounded["clinical_micro_f1"]["mean"] > 0.9
        and grounded["bleu_4"]["mean"] < demo.result["test"]["bleu_4"]["mean"]
    )
    auroc = reader["test"]["chestxray14"]["mean_auroc"]
    assert reader["model"] == "glve-reader-demo" and auroc["together"] > 0.95 and auroc["std"] >= 0
    assert reader["test"]["chestxray14"]["maps"]["nodule"]["wins"]
    assert "The reader, and its grounded reports" in Path(demo.result["page"]).read_text()


def test_mlflow_holds_the_whole_run(demo, registry_of, all_runs):
    registry = registry_of(Workspace(demo.home))
    short_id = demo.result["run_id"][:6]
    runs = {run.info.run_name.removesuffix(f" of {short_id}"): run for run in all_runs(registry)}
    parent = runs.pop(f"train guided {short_id}: tiny, synthetic")
    assert parent.info.run_id == demo.result["run_id"]
    assert {name: run.data.tags["mlflow.parentRunId"] for name, run in runs.items()} == dict.fromkeys(
        ["pretrain", "finetune", "seed 0"], parent.info.run_id
    )
    assert parent.data.params["preset"] == "tiny" and glve_cedt.__version__ in parent.data.tags["code"]
    assert {used.dataset.name for used in parent.inputs.dataset_inputs} == {"iu-xray", "chestxray14"}
    assert {"test_bleu_4", "test_shuffled_clinical_micro_f1"} <= set(parent.data.metrics)
    assert {"test_term_f1", "test_mesh_micro_f1", "decoder_layer_1_level_3_weight"} <= set(runs["seed 0"].data.metrics)

    def files(run):
        return {file.path for file in registry.client.list_artifacts(run.info.run_id)}

    assert {"report.html", "validation-iu-xray.json", "validation-chestxray14.json"} <= files(parent)
    assert {"reader-test.json", "reports-test-grounded.csv", "model"} <= files(runs["finetune"])
    assert {"val_auroc_cardiomegaly", "epoch_val_auroc", "epoch_member_2_val_auroc"} <= set(
        runs["finetune"].data.metrics
    )
    assert {"reports-test.csv", "model"} <= files(runs["seed 0"])
    assert registry.aliases("glve-cedt-demo") == {"candidate": demo.result["model_version"]}
    assert len(registry.versions("glve-extractor-demo")) == 1
    assert not registry.versions("glve-cedt")


def test_nothing_is_written_outside_the_workspace(demo):
    assert [path for path in demo.user_home.rglob("*") if path.is_file()] == []


def test_models_lists_aliases_scores_and_lineage(demo, glve_here):
    [candidate] = json.loads(glve_here("models", "--json", home=demo.home).stdout)
    assert candidate["aliases"] == ["candidate"] and candidate["lineage"]["extractor"] == "glve-extractor-demo/1"
    assert candidate["lineage"]["reader"] == "glve-reader-demo/1"
    assert candidate["test"]["bleu_4"] == pytest.approx(demo.result["test"]["bleu_4"]["best"], abs=1e-4)
    card = glve_here("models", "candidate", home=demo.home).stdout
    assert "synthetic" in card and "not a medical device" in card
    assert re.search(r"- BLEU-4: [\d.]+ on validation, [\d.]+ on test", card)


def test_its_model_passes_the_gate(demo, glve_here, tmp_path):
    home = shutil.copytree(demo.home, tmp_path / "copy")
    assert "passed the gate" in glve_here("promote", home=home).stdout
