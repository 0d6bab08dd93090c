import json
from pathlib import Path

from fixtures.pipeline import as_options, steps

from glve_cedt.infra.settings import PAPER_VARIANTS

SMALLEST = ["train.epochs=1", "evaluate.gallery=0", "train.freeze_extractor=true", "decode.beams=1"]


def test_reproduce_shares_pretraining_and_releases_nothing(job, run_glve, workspace, reuse_steps, registry_of):
    reuse_steps(workspace, but="train")
    of_the_reader = len(steps(workspace, "pretrain"))
    result = json.loads(run_glve("reproduce", *job.arguments, *as_options(SMALLEST), "--json").stdout)
    assert list(result["variants"]) == list(PAPER_VARIANTS)
    assert (len(steps(workspace, "pretrain")), len(steps(workspace, "train"))) == (of_the_reader + 1, 7)
    assert len(list(workspace.features.glob("*-16"))) == 4  # two branches, pretrained or not
    tables = list(map(Path, result["tables"]))
    assert {path.suffix for path in tables} == {".md", ".csv", ".tex"}
    markdown = "".join(path.read_text() for path in tables if path.suffix == ".md")
    assert all(word in markdown for word in (*PAPER_VARIANTS, "5064", "synthetic", "Together they beat R2Gen"))
    registry = registry_of(workspace)
    assert not registry.versions("glve-cedt-demo") and not registry.versions("glve-extractor-demo")


def test_one_variant_alone_shares_its_writer_with_glve_run(job, run_glve, workspace):
    options = [argument for argument in job.arguments if "chestxray14" not in argument]
    options += [*as_options(SMALLEST), "--variant=R2Gen", "--json"]
    result = json.loads(run_glve("reproduce", *options).stdout)
    assert (list(result["variants"]), result["claims"]) == (["r2gen"], []) and not steps(workspace, "pretrain")
    assert "not run" in Path(result["tables"][0]).read_text()

    trained = steps(workspace, "train")
    assert json.loads(run_glve("run", *options).stdout)["test"] == result["variants"]["r2gen"]["test"]
    assert steps(workspace, "train") == trained and len(trained) == 1
    assert "pretrained on ChestX-ray14: glve." in run_glve("reproduce", *options, "--variant=glve", status=2).stderr
