import json
from pathlib import Path

from fixtures.pipeline import as_options, steps

from glve_cedt.infra.config.presets import PAPER_VARIANTS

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
