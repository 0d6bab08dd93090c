import json
import math

import pytest
from fixtures.pipeline import steps, train

from glve_cedt.components.data import result_cache
from glve_cedt.flows.costing.timing import Amounts, changed
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.settings_loading import load_settings

IU_AND_NIH = Amounts(pretraining=59_000, with_reports=2070, labelled=68_000, left_out=12_000, writer=2069)
MIMIC = Amounts(pretraining=0, with_reports=200_000, labelled=0, left_out=50_000, writer=150_000)


@pytest.fixture
def dry_run(glve_here, job, workspace):
    def run(*options, status=0):
        done = glve_here("run", *job.arguments, *options, "--dry-run", "--json", home=workspace.root, status=status)
        return done.stderr if status else json.loads(done.stdout)

    return run


def to_do(estimate):
    return [step["name"] for step in estimate["steps"] if not step["reused"]]


def test_a_dry_run_trains_and_logs_nothing(dry_run, workspace, registry_of, all_runs):
    estimate = dry_run()
    assert len(to_do(estimate)) == len(estimate["steps"]) == 10
    assert estimate["seconds"] == pytest.approx(sum(step["seconds"] for step in estimate["steps"]), abs=2)
    assert estimate["disk_bytes"] > 0 and estimate["memory_bytes"] > 0
    assert not steps(workspace, "*") and not all_runs(registry_of(workspace)) and not workspace.features.exists()


@pytest.mark.usefixtures("trained")
def test_it_knows_what_is_reused(dry_run):
    finished = dry_run("--seeds=0,1")
    assert not to_do(finished) and finished["disk_bytes"] == 0
    third = ["train the writer, seed 3 of 3", "write and score reports, seed 3 of 3"]
    assert to_do(dry_run("--seeds=0,1,2")) == ["validate", *third, "register"]
    assert to_do(dry_run("--fresh=finetune"))[1] == "train the reader, member 1 of 1"
    assert to_do(dry_run("--set=decode.beams=2"))[1] == "train the writer, seed 1 of 1"


def test_of_many_new_files_it_reads_a_sample_and_counts_the_rest(dry_run, workspace, monkeypatch):
    monkeypatch.setattr(result_cache, "WORTH_A_GLANCE", 10)
    monkeypatch.setattr(result_cache, "GLANCED_AT", 5)
    sketched, cached = dry_run(), len(list(workspace.cache.glob("pixels/*/*/*")))
    assert not list(workspace.manifests.glob("*"))
    monkeypatch.setattr(result_cache, "WORTH_A_GLANCE", math.inf)
    assert to_do(sketched) == to_do(read := dry_run())
    assert cached < len(list(workspace.cache.glob("pixels/*/*/*"))) / 4
    assert sketched["disk_bytes"] == pytest.approx(read["disk_bytes"], rel=0.05)


def test_a_run_that_opens_with_a_glance_gives_the_same_model(
    job, prefect, finished, reuse_steps, workspace, monkeypatch
):
    monkeypatch.setattr(result_cache, "WORTH_A_GLANCE", 10)
    monkeypatch.setattr(result_cache, "GLANCED_AT", 5)
    reuse_steps(workspace)
    assert train(job)["seeds"][0]["test"] == finished.result["seeds"][0]["test"]
    assert steps(workspace, "*").keys() == steps(finished.workspace, "*").keys()


def test_hours_set_the_amount_of_training_once(dry_run, workspace):
    short, long = dry_run("--hours=0.05"), dry_run("--hours=2")
    assert short["seconds"] == pytest.approx(180, rel=0.1) and long["seconds"] == pytest.approx(7200, rel=0.05)
    for timed in workspace.cache.glob("paces/*"):  # as on another machine
        timed.unlink()
    assert dry_run("--hours=2")["settings"] == long["settings"] != short["settings"]
    assert "too short" in dry_run("--hours=0.001", status=2) and "above 0" in dry_run("--hours=-1", status=2)


def test_a_training_that_the_memory_cant_hold_is_refused(job, prefect, workspace, monkeypatch):
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 10**6)
    with pytest.raises(InputError, match=r"needs about .* this machine has 1.0 MB.*batch_size"):
        train(job)
    assert not steps(workspace, "*")


def test_missing_weights_are_noticed_before_ingestion(dry_run, workspace, tmp_path):
    assert "config.json" in dry_run(f"--set=reader.check_backbone={tmp_path}", status=2)
    assert not list(workspace.cache.glob("images-*"))


def examples(amounts, settings):
    return {name: count * getattr(settings, name).epochs for name, count in amounts.in_an_epoch(settings).items()}


def test_more_hours_go_to_unseen_images_before_any_is_repeated():
    settings = load_settings("cpu")
    longer = changed(settings, IU_AND_NIH.scaled(settings, 10))
    usual = examples(IU_AND_NIH, settings)
    assert examples(IU_AND_NIH, longer) == pytest.approx({name: 10 * count for name, count in usual.items()}, rel=0.01)
    assert (longer.pretrain.epochs, longer.finetune.epochs, longer.train.epochs) == (6, 10, 40)


def test_paper_keeps_whole_epochs_on_the_papers_data_and_is_bounded_on_mimic_cxr():
    paper = load_settings("paper", "glve-cedt")
    whole = Amounts(pretraining=86_524, with_reports=0, labelled=0, left_out=0, writer=2069)
    assert whole.in_an_epoch(paper) == {"pretrain": 86_524, "finetune": 0, "train": 2069}
    assert examples(MIMIC, paper)["train"] / paper.train.batch_size == 50_000
