"""The flow, called in this process against the shared Prefect server."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fixtures.pipeline import steps, with_settings

import glve_cedt
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.text.labeller.labels import asserted
from glve_cedt.components.writer.model import Writer
from glve_cedt.flows import stages
from glve_cedt.flows.train import train_glve_cedt
from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.steps.pruning import prune
from glve_cedt.infra.storage import s3
from glve_cedt.infra.storage.workspace import Workspace

pytestmark = pytest.mark.usefixtures("prefect")


def test_only_what_a_change_bears_on_runs_again(job, workspace, registry_of, all_runs, glve_here):
    experiment = train_glve_cedt(**with_settings(job, "evaluate.test=false"))
    registry = registry_of(workspace)
    assert experiment.to_json()["test"] == {}
    assert not [name for run in all_runs(registry) for name in run.data.metrics if name.startswith("test")]
    pretrained, trained = steps(workspace, "pretrain"), steps(workspace, "train")

    frozen = train_glve_cedt(**job.parameters)
    assert frozen.to_json()["test"]["bleu_4"]["std"] is None
    assert train_glve_cedt(**job.parameters).run_id == frozen.run_id != experiment.run_id
    assert (steps(workspace, "pretrain"), steps(workspace, "train")) == (pretrained, trained)

    train_glve_cedt(**job.parameters, fresh=["train"])
    assert steps(workspace, "pretrain") == pretrained and steps(workspace, "train") != trained
    assert len(registry.versions("glve-cedt-demo")) == 1, "the same seed gives the same weights, so the same version"

    trained = steps(workspace, "train")
    silent = train_glve_cedt(**with_settings(job, "findings.rate=0", "evaluate.test=false"))
    assert not any(map(asserted, silent.best.reports["val"].values())) and steps(workspace, "train") == trained

    ablation = train_glve_cedt(**job.parameters, variant="gove")
    assert str(ablation.best.version) == "ablation-gove-demo/1" and steps(workspace, "pretrain") == pretrained
    assert registry.aliases("glve-cedt-demo") == {"candidate": 2}

    names = [run.info.run_name for run in all_runs(registry) if run.info.run_name not in ("pretrain", "finetune")]
    assert len(set(names)) == len(names)
    for command in (["models"], ["compare", "1", "2", "--on=val", "--metrics=bleu"]):
        assert re.search(r"findings.rate +1.0 +0.0", glve_here(*command, home=workspace.root).stdout)


def test_reports_that_the_labeller_cant_read_still_train_a_model(job, workspace, tmp_path):
    studies = read_studies(stages.ingest(job.parameters["iu_xray"])[0])
    rows = [
        f"{study.id},{study.patient},{study.images[0].uri},Herz und Lunge ohne Befund {study.id}." for study in studies
    ]
    (tmp_path / "studies.csv").write_text("\n".join(["id,patient,frontal,report", *rows]))
    sources = {"iu_xray": None, "chestxray14": None, "studies": str(tmp_path / "studies.csv")}
    outcome = train_glve_cedt(**with_settings(job, "evaluate.test=false", **sources))
    assert all(outcome.best.reports["val"].values()) and not steps(workspace, "finetune")


def test_own_studies_alone_give_a_releasable_model_that_stores_no_patients_sentence(job, workspace, tmp_path, caplog):
    private = "A quokka shaped nodule is seen."
    studies = read_studies(stages.ingest(job.parameters["iu_xray"])[0])
    rows = [f"{one.id},{one.patient},{one.images[0].uri},{one.report},{one.split}" for one in studies]
    images = [one.images[0].uri for one in studies if one.split == "train"]
    rows += [f"again{number},solo,{image},{private},train" for number, image in enumerate(images)]
    (tmp_path / "studies.csv").write_text("\n".join(["id,patient,frontal,report,split", *rows]))
    sources = {"iu_xray": None, "chestxray14": None, "studies": str(tmp_path / "studies.csv")}
    outcome = train_glve_cedt(**with_settings(job, "train.epochs=12", "evaluate.test=false", **sources), promote=True)
    assert outcome.decision and outcome.best.version.name == "glve-cedt" and "no ChestX-ray14" in caplog.text

    bank = Writer.load(outcome.best.model.stored.folder).phrase_bank
    assert bank.normal_sentences and any(bank.sampled_reports)
    assert "quokka" not in str(bank)


def test_a_rerun_repairs_what_was_deleted_in_mlflow(job, workspace, registry_of):
    parameters = with_settings(job, "evaluate.test=false")
    first, registry = train_glve_cedt(**parameters), registry_of(workspace)
    registry.client.delete_experiment(first.best.run.experiment_id)
    collect = [sys.executable, "-m", "mlflow", "gc", "--run-ids", first.best.run.id]
    subprocess.run(collect, env={**os.environ, "MLFLOW_TRACKING_URI": registry.tracker.uri}, check=True)
    with pytest.raises(InputError, match=r"files of glve-cedt-demo/1 are gone.*mlflow gc"):
        glve_cedt.load("candidate")
    assert train_glve_cedt(**parameters).best.version.number == 1
    assert glve_cedt.load("candidate").name == "glve-cedt-demo/1"


def test_failed_validation_stops_the_flow_and_is_logged(job, workspace, registry_of, all_runs, tmp_path):
    source = Path(shutil.copytree(job.parameters["iu_xray"], tmp_path / "iu"))
    for image in sorted(source.rglob("*.png"))[:50]:
        image.write_bytes(b"corrupt")
    with pytest.raises(InputError, match="failed validation"):
        train_glve_cedt(**job.parameters | {"iu_xray": str(source)})
    [run] = all_runs(registry_of(workspace))
    assert (run.info.status, run.data.tags["validation_iu_xray"]) == ("FAILED", "failed")
    assert not steps(workspace, "*")


def test_the_whole_flow_runs_from_and_to_s3(job, bucket, workspace, registry_of, monkeypatch, tmp_path):
    sources = {name: f"{bucket}/{name}" for name in ("iu_xray", "chestxray14")}
    for name, uri in sources.items():
        s3.upload(Path(job.parameters[name]), uri)
    parameters = with_settings(job, f"storage.uri={bucket}/work", **sources)
    first = train_glve_cedt(**parameters)
    stored = [item.uri for item in s3.list_objects(f"{bucket}/work")]
    for part in ("/manifests/iu-xray-", "/epoch-00002/", "/artifacts/model/MLmodel", "/report.html"):
        assert any(part in uri for uri in stored), part

    # Another worker, which shares only MLflow and S3, finds the training cut off after its first epoch.
    remote = f"{bucket}/work/steps/{next(workspace.steps.glob('train-*/checkpoints')).parent.name}"
    for item in s3.list_objects(remote):
        if "/epoch-00001/" not in item.uri:
            s3.delete(item.uri)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", registry_of(workspace).tracker.uri)
    monkeypatch.setenv("GLVE_HOME", str(tmp_path / "second"))
    shutil.rmtree(workspace.cache)
    assert stages.promote(force=True, reason="A test.").outcome in ("promoted", "forced")
    second = train_glve_cedt(**parameters)
    assert second.best.version.number == 1
    assert second.best.training.history[0] == first.best.training.history[0], "its seconds show that it was not redone"
    assert prune(Workspace.current(), 0, f"{bucket}/work", dry_run=False)["checkpoints on S3"] > 0
    assert s3.exists(f"{remote}/output") and not s3.exists(f"{remote}/checkpoints")


def test_a_run_that_the_disk_cant_hold_is_refused_before_any_training(job, workspace, monkeypatch):
    monkeypatch.setattr("glve_cedt.flows.tasks.disk.COPIES_OF_A_MODEL", 10**12)
    with pytest.raises(
        GlveError, match=r"too little: .* resized images, .* checkpoints and models, .* cached features"
    ):
        train_glve_cedt(**job.parameters)
    assert not steps(workspace, "*")


def test_two_devices_train_from_the_flow_and_their_work_is_reused_by_one(job, workspace, bucket, caplog):
    settings = (f"storage.uri={bucket}", "evaluate.test=false", "extractor.pretrained=false", "findings.enabled=false")
    outcome = train_glve_cedt(**with_settings(job, *settings, "train.devices=2"))
    curve = outcome.best.run.client.get_metric_history(outcome.best.run.id, "epoch_val_loss")
    assert "Training on 2 devices" in caplog.text and [point.step for point in curve] == [1, 2]
    assert [one for one in s3.list_objects(f"{bucket}/steps") if one.uri.endswith("epoch-00002/state.json")]
    trained = steps(workspace, "train")
    assert train_glve_cedt(**with_settings(job, *settings)).run_id == outcome.run_id
    assert steps(workspace, "train") == trained
