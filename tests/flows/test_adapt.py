"""The small model, handed over as an export to a site whose films look different. It follows docs/release.md."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from fixtures.pages import assert_fits
from fixtures.pipeline import QUICK, as_options, train
from PIL import ImageOps
from playwright.sync_api import sync_playwright

from glve_cedt.components.data.datasets.demo import draw_phantom

pytestmark = pytest.mark.usefixtures("prefect")

PAGE = Path(__file__).parents[2] / "docs/release.md"
BRIEF = as_options(["adapt.check_films=40", "evaluate.resamples=100"])


def write_site(folder, name, numbers, shuffled=False):
    """The site calls the phantoms' nodules tuberculosis, which the model has never heard of."""
    random, rows = np.random.default_rng(numbers[0]), []
    for number in numbers:
        has = random.random(2) < 0.4
        findings = [finding for finding, is_there in zip(("cardiomegaly", "lung_lesion"), has, strict=True) if is_there]
        image = ImageOps.expand(draw_phantom(random, findings, "frontal", 112), 8, fill=90)
        image.save(folder / f"{number}.png")
        labels = random.random(2) < 0.4 if shuffled else has
        rows.append(f"{number},P{number},{number}.png,{labels[0]:d},{labels[1]:d}")
    (folder / name).write_text("\n".join(["id,patient,frontal,cardiomegaly,tuberculosis", *rows]))


@pytest.fixture
def site(small_model, tmp_path):
    shutil.copytree(small_model.exported, tmp_path / "handed-model")
    write_site(tmp_path, "labelled.csv", range(160))
    return tmp_path


@pytest.fixture
def answer(run_glve, site):
    return lambda *arguments, status=0: json.loads(run_glve(*arguments, "--json", cwd=site, status=status).stdout)


def test_the_page_for_a_handed_model_runs_as_written(answer, site, chromium):
    write_site(site, "later.csv", range(1000, 1060))
    shutil.copy(site / "1000.png", site / "frontal.png")
    section = PAGE.read_text().partition("\n## Adapting a model to your site")[2].partition("\n### ")[0]
    blocks = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    results = {}
    for line in "".join(blocks).splitlines():
        _, command, *arguments = shlex.split(line, comments=True)
        results[command] = answer(command, *arguments, *(BRIEF if command in ("adapt", "evaluate") else []))

    adapted, audit = results["adapt"], results["evaluate"]
    assert (adapted["parent"], adapted["model_version"], adapted["decision"]["outcome"]) == (
        "glve-cedt-demo/1",
        2,
        "promoted",
    )
    assert "parent_clinical_loss" in [check["name"] for check in adapted["decision"]["checks"]]
    assert (
        adapted["fitted"] + adapted["kept_back"] == 160
        and adapted["adjustments"]["tuberculosis"]["action"] == "learned"
    )
    assert (
        adapted["before"]["findings"]["tuberculosis"]["sensitivity"]
        == 0
        < adapted["after"]["findings"]["tuberculosis"]["sensitivity"]
    )
    assert (
        audit["n"] == 60
        and audit["findings"]["tuberculosis"]["auroc"] > 0.85
        and audit["metrics"]["unread_share"] < 0.1
    )
    assert results["predict"]["assessment"]["pleural_effusion"]["state"] == "not_assessed"
    assert "no local labels" in answer("models", "champion")["card"]

    (site / "both.csv").write_text((site / "labelled.csv").read_text() + "\n" + (site / "later.csv").read_text())
    answer("export", "ours")
    for model in ("champion", "ours"):
        left_out = answer("evaluate", "--studies=both.csv", f"--model={model}", *BRIEF)["left_out"]
        assert left_out == {"seen in training": adapted["fitted"], "seen in validation": adapted["kept_back"]}

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        page.goto(Path(adapted["page"]).as_uri())
        assert "Tuberculosis, after" in page.inner_text("#findings") and "passed the gate" in page.inner_text("#gate")
        assert "pleural_effusion" in adapted["lost"]["assessed"] and "the loss of" in page.inner_text("h2")
        assert_fits(page)


def test_shuffled_labels_are_refused_by_the_gate_and_too_few_before_any_work(answer, run_glve, site, workspace):
    write_site(site, "few.csv", range(2000, 2060))
    refusal = run_glve("adapt", "--model=handed-model", "--studies=few.csv", cwd=site, status=2).stderr
    assert "needs about 100 labelled studies" in refusal and not workspace.steps.exists()
    write_site(site, "shuffled.csv", range(3000, 3120), shuffled=True)
    result = answer("adapt", "--model=handed-model", "--studies=shuffled.csv", "--promote", *BRIEF, status=3)
    assert {done["action"] for done in result["adjustments"].values()} == {"not assessed"}
    assert [version["aliases"] for version in answer("models")] == [[], ["candidate"]]
    assert answer("predict", "3000.png")["model"] == "glve-cedt-demo/1", "the import, and not what was refused"


def test_an_import_runs_and_keeps_none_of_the_folders_code(answer, run_glve, site, registry_of, workspace):
    handed = site / "handed-model"
    for source in handed.glob("code/**/*.py"):
        source.write_text("raise SystemExit('planted')")
    (handed / "MODEL_CARD.md").write_text("# Theirs\n\n<img src=x>")
    assert answer("import", handed)["model_version"] == answer("import", handed)["model_version"] == 1
    registry = registry_of(workspace)
    stored = registry.download(registry.version("glve-cedt-demo", 1))
    assert not any("planted" in source.read_text() for source in stored.glob("code/**/*.py"))
    assert "\n    <img src=x>" in answer("models", "candidate")["card"]
    assert "brings no studies for the gate" in run_glve("promote", status=2).stderr
    next(handed.glob("data/*/reader/members.safetensors")).write_bytes(b"cut off")
    assert "fails its checksum" in run_glve("import", handed, status=2).stderr


def test_a_warm_start_scores_no_patient_whom_its_parent_has_learned_from(job, small_model, site, answer, caplog):
    seen = small_model.data.studies("train")[:12]
    rows = [f"old{row},Q{row},{study.images[0].uri},1,0" for row, study in enumerate(seen)]
    (site / "mixed.csv").write_text("\n".join([(site / "labelled.csv").read_text(), *rows]))
    sources = {"iu_xray": None, "chestxray14": None, "studies": str(site / "mixed.csv")}
    result = train(job, f"reader.backbone={site / 'handed-model'}", "finetune.epochs=1", **sources)
    assert "has seen 12 of these patients" in caplog.text
    assert answer("models", "candidate")["lineage"]["parent"].startswith("the export")
    audit = answer("evaluate", "--studies=mixed.csv", "--on=test", *as_options(QUICK))
    assert audit["n"] == result["reader"]["test"]["studies"]["n"] and audit["left_out"]["seen in training"]
