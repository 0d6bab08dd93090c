"""The flow, called in this process against the shared Prefect server."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from fixtures import layouts
from fixtures.pipeline import corrupt_most_images, steps, train

import glve_cedt
from glve_cedt.components.data.datasets.demo import write_demo_data
from glve_cedt.components.data.images import loading
from glve_cedt.components.text.labeller.labels import asserted
from glve_cedt.components.writer.model import Writer
from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.storage import s3

pytestmark = pytest.mark.usefixtures("prefect")
BRIEF = ("train.epochs=1", "evaluate.test=false")


def reports(registry, result, split):
    """The first seed's reports, from its MLflow run."""
    table = registry.client.download_artifacts(result["seeds"][0]["run_id"], f"reports-{split}.csv")
    return [row["report"] for row in layouts.read_rows(Path(table))]


def as_table(cases, folder):
    """The sources of a run on a table of these cases alone."""
    rows = []
    for case in cases:
        image = folder / f"{case.number}.png"
        case.image(0).save(image)
        row = {"id": case.number, "patient": case.patient, "split": case.split}
        rows.append(row | {"frontal": image, "report": case.report})
    layouts.write_table(folder / "studies.csv", rows)
    return {"iu_xray": None, "chestxray14": None, "studies": str(folder / "studies.csv")}


def test_the_summary_is_over_the_seeds_and_the_best_is_the_candidate(finished, registry_of):
    result, registry = finished.result, registry_of(finished.workspace)
    best = min(result["seeds"], key=lambda seed: seed["val_loss"])
    assert result["model_version"] == best["model_version"]
    assert registry.aliases("glve-cedt-demo") == {"candidate": best["model_version"]}
    bleu = [seed["test"]["bleu_4"] for seed in result["seeds"]]
    expected = {"mean": np.mean(bleu), "std": np.std(bleu, ddof=1), "best": best["test"]["bleu_4"]}
    assert result["test"]["bleu_4"] == pytest.approx(expected)
    assert registry.client.get_run(result["run_id"]).data.metrics["test_bleu_4_std"] == pytest.approx(expected["std"])


def test_mlflow_holds_the_whole_run(finished, registry_of, all_runs):
    registry = registry_of(finished.workspace)
    short_id = finished.result["run_id"][:6]
    runs = {run.info.run_name.removesuffix(f" of {short_id}"): run for run in all_runs(registry)}
    parent = runs.pop(next(name for name in runs if name.startswith(f"train guided {short_id}: tiny, synthetic")))
    assert parent.info.run_id == finished.result["run_id"]
    assert {name: run.data.tags["mlflow.parentRunId"] for name, run in runs.items()} == dict.fromkeys(
        ["pretraining", "reader", "seed 0", "seed 1"], parent.info.run_id
    )
    assert parent.data.params["preset"] == "tiny" and glve_cedt.__version__ in parent.data.tags["code"]
    assert {used.dataset.name for used in parent.inputs.dataset_inputs} == {"iu-xray", "chestxray14"}
    assert {"test_bleu_4", "test_shuffled_clinical_micro_f1", "test_stated_recall"} <= set(parent.data.metrics)
    assert "report.html?workflowType=machine_learning" in parent.data.tags["mlflow.note.content"]
    assert {"test_term_f1", "test_mesh_micro_f1", "decoder_layer_1_level_3_weight"} <= set(runs["seed 0"].data.metrics)

    def files(run):
        return {file.path for file in registry.client.list_artifacts(run.info.run_id)}

    assert {"report.html", "validation-iu-xray.json", "validation-chestxray14.json"} <= files(parent)
    assert {"reader-test.json", "reports-test-grounded.csv", "model"} <= files(runs["reader"])
    assert {"test_auroc_cardiomegaly", "epoch_val_auroc", "epoch_member_1_val_auroc"} <= set(
        runs["reader"].data.metrics
    )
    assert {"reports-test.csv", "model"} <= files(runs["seed 0"])
    assert registry.aliases("glve-cedt-demo") == {"candidate": finished.result["model_version"]}
    assert len(registry.versions("glve-extractor-demo")) == 1
    assert not registry.versions("glve-cedt")


def test_models_lists_aliases_scores_and_lineage(finished, glve_here):
    listed = json.loads(glve_here("models", "--json", home=finished.workspace.root).stdout)
    candidate = listed[finished.result["model_version"] - 1]
    assert candidate["aliases"] == ["candidate"] and candidate["lineage"]["extractor"] == "glve-extractor-demo/1"
    assert candidate["lineage"]["reader"] == "glve-reader-demo/1"
    assert candidate["style"] == "grounded" and "stated_recall" in candidate["reader"]["test"]
    assert candidate["test"]["bleu_4"] == pytest.approx(finished.result["grounded"]["bleu_4"]["best"], abs=1e-4)
    other = json.loads(
        glve_here("models", "candidate", "--style=conventional", "--json", home=finished.workspace.root).stdout
    )
    assert other["test"]["bleu_4"] == pytest.approx(finished.result["test"]["bleu_4"]["best"], abs=1e-4)
    card = glve_here("models", "candidate", home=finished.workspace.root).stdout
    assert "synthetic" in card and "not a medical device" in card
    assert re.search(r"- BLEU-4: .+ on validation, [\d.]+ \([\d.]+–[\d.]+\) on test", card)
    assert f"on validation, {candidate['studies']['test']} on test" in card
    interval = candidate["intervals"]["test"]["bleu_4"]
    assert interval["low"] <= candidate["test"]["bleu_4"] <= interval["high"]


def test_a_version_is_compared_with_a_run(finished, glve_here):
    first, second = finished.result["seeds"]
    command = ["compare", first["model_version"], second["run_id"], "--metrics=bleu", "--json"]
    served = json.loads(glve_here(*command, home=finished.workspace.root).stdout)
    assert served["style"] == {"a": "grounded", "b": "grounded"} and served["metrics"]["brier_score"]["difference"] == 0
    gap = json.loads(glve_here(*command, "--style=conventional", home=finished.workspace.root).stdout)["metrics"][
        "bleu_4"
    ]
    assert gap["difference"] == pytest.approx(first["test"]["bleu_4"] - second["test"]["bleu_4"], abs=1e-6)


def test_only_what_a_change_bears_on_runs_again(job, trained, registry_of, all_runs, run_glve, caplog):
    registry = registry_of(trained)
    pretraining, training = steps(trained, "pretrain"), steps(trained, "train")
    aliases = registry.aliases("glve-cedt-demo")
    earlier = {run.info.run_id for run in all_runs(registry)}

    silent = train(job, "findings.rate=0", "evaluate.test=false")
    assert (steps(trained, "pretrain"), steps(trained, "train")) == (pretraining, training)
    assert silent["test"] == {} and not any(map(asserted, reports(registry, silent, "val")))
    assert not silent["candidate"] and registry.aliases("glve-cedt-demo") == aliases, "an experiment moves no alias"
    assert "too few studies to judge" in caplog.text
    new_runs = [run for run in all_runs(registry) if run.info.run_id not in earlier]
    assert new_runs and not [name for run in new_runs for name in run.data.metrics if name.startswith("test")]

    again = train(job, fresh=["train"])
    assert steps(trained, "pretrain") == pretraining and steps(trained, "train") != training
    assert again["model_version"] == 1, "the same seed gives the same weights, so the same version"
    assert again["test"]["bleu_4"]["std"] is None

    ablation = train(job, *BRIEF, variant="gove")
    assert (ablation["model"], ablation["model_version"]) == ("ablation-gove-demo", 1)
    assert len(steps(trained, "pretrain")) == 2, "the paper's variants have a pretraining of their own"
    assert registry.aliases("glve-cedt-demo") == {"candidate": 1}

    names = [run.info.run_name for run in all_runs(registry)]
    assert len(set(names)) == len(names)
    for command in (["models"], ["compare", "2", "3", "--on=val", "--metrics=bleu"]):
        assert re.search(r"findings.rate +(1.0 +)+0.0", run_glve(*command).stdout)


def test_reports_that_the_labeller_cant_read_train_only_a_model_without_a_reader(job, workspace, registry_of, tmp_path):
    cases = layouts.cases(20)
    for case in cases:
        case.report = f"Herz und Lunge ohne Befund {case.number}."
    with pytest.raises(InputError, match="no reader can be trained"):
        train(job, *BRIEF, **as_table(cases, tmp_path))
    assert not steps(workspace, "pretrain")
    result = train(job, *BRIEF, "findings.enabled=false", **as_table(cases, tmp_path))
    assert all(reports(registry_of(workspace), result, "val")) and not steps(workspace, "finetune")


def test_a_table_alone_gives_a_releasable_model_that_stores_no_patients_sentence(job, workspace, registry_of, tmp_path):
    cases = layouts.cases(44)
    for case in cases[22:]:
        case.patient, case.split, case.report = "solo", "train", "A quokka shaped nodule is seen."
    result = train(job, "train.epochs=12", "evaluate.test=false", promote=True, **as_table(cases, tmp_path))
    assert result["decision"] and result["model"] == "glve-cedt"

    registry = registry_of(workspace)
    [description] = registry.download(registry.version("glve-cedt", 1)).glob("data/*/model.json")
    bank = Writer.load(description.parent).phrase_bank
    assert bank.normal_sentences and any(bank.sampled_reports) and "quokka" not in str(bank)


def test_a_rerun_repairs_what_was_deleted_in_mlflow(job, finished, trained, forked, registry_of, tmp_path):
    registry, seed = registry_of(trained), finished.result["seeds"][0]
    registry.client.delete_experiment(registry.tracker.experiment("glve-cedt"))
    env = {"MLFLOW_TRACKING_URI": registry.tracker.uri}
    with forked.started("mlflow", "gc", "--run-ids", seed["run_id"], output=tmp_path, env=env) as collection:
        assert forked.ended(collection, tmp_path).status == 0
    with pytest.raises(InputError, match=r"files of glve-cedt-demo/1 are gone.*mlflow gc"):
        glve_cedt.load(1)
    assert train(job)["model_version"] == 1
    assert glve_cedt.load("candidate").name == "glve-cedt-demo/1"


def test_failed_validation_stops_the_flow_and_is_logged(job, workspace, registry_of, all_runs, tmp_path):
    source = shutil.copytree(job.parameters["iu_xray"], tmp_path / "iu")
    corrupt_most_images(source)
    with pytest.raises(InputError, match="failed validation"):
        train(job, iu_xray=str(source))
    [run] = all_runs(registry_of(workspace))
    assert (run.info.status, run.data.tags["validation_iu_xray"]) == ("FAILED", "failed")
    assert not steps(workspace, "*")


def test_the_whole_flow_runs_from_and_to_s3(
    job, bucket, workspace, reuse_steps, registry_of, glve_here, monkeypatch, caplog, tmp_path
):
    reuse_steps(workspace, but="train")
    sources = {"iu_xray": f"{bucket}/iu-xray"}
    s3.upload(Path(job.parameters["iu_xray"]), sources["iu_xray"])
    storage = f"{bucket}/work"
    train(job, f"storage.uri={storage}", **sources)
    stored = [item.uri for item in s3.list_objects(storage)]
    for part in ("/manifests/iu-xray-", "/epoch-00004/", "/artifacts/model/MLmodel", "/report.html"):
        assert any(part in uri for uri in stored), part

    # Another worker, which shares only MLflow and S3, finds the training cut off before its last epoch.
    [training] = steps(workspace, "train")
    remote = f"{storage}/steps/{training}"
    for item in s3.list_objects(remote):
        if "/epoch-00003/" not in item.uri:
            s3.delete(item.uri)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", registry_of(workspace).tracker.uri)
    monkeypatch.setenv("GLVE_HOME", str(tmp_path / "second"))
    shutil.rmtree(workspace.cache)
    glve_here("promote", "--force", "--reason=A test.", home=tmp_path / "second")
    assert train(job, f"storage.uri={storage}", **sources)["model_version"] == 1
    assert "resuming after epoch 3" in caplog.text
    glve_here("prune", "--days=0", f"--storage={storage}", home=tmp_path / "second")
    assert s3.exists(f"{remote}/output") and not s3.exists(f"{remote}/checkpoints")


def test_a_run_that_the_disk_cant_hold_is_refused_before_any_training(job, workspace, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=5_000_000))
    with pytest.raises(GlveError, match=r"too little: .* models, .* cached features"):
        train(job)
    assert not steps(workspace, "*")


def test_a_run_decodes_each_file_once_and_a_bounded_one_validates_on_a_sample(job, workspace, monkeypatch, tmp_path):
    decoded, decode = Counter(), loading._decode_picture
    monkeypatch.setattr(loading, "_decode_picture", lambda data, name: decoded.update([name]) or decode(data, name))
    _, labelled = write_demo_data(tmp_path / "data", studies=0, labelled=200, seed=0)
    bounds = [f"{section}.epoch_steps=1" for section in ("pretrain", "finetune", "train")]
    bounds += ["evaluate.val_studies=10", "evaluate.gallery=0", "reader.image_size=72"]
    reader = train(job, *bounds, chestxray14=str(labelled))["reader"]
    assert len(decoded) > 200 and set(decoded.values()) == {1}
    assert 10 <= reader["val"]["chestxray14"]["n"] < 14 < reader["test"]["chestxray14"]["n"]
