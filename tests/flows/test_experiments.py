"""The docs' way from an idea to a verdict, and the example notebook."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from fixtures.pipeline import QUICK, as_options, steps, train
from nbclient import NotebookClient

import glve_cedt

DOCS = Path(__file__).parents[2] / "docs"
SHORTER = as_options([*QUICK, "train.epochs=2", "decode.beams=1", "gate.reserve=0"])
PYFUNC = """
import mlflow.pyfunc, pandas, pathlib, sys
film = pathlib.Path(sys.argv[2]).read_bytes()
print(mlflow.pyfunc.load_model(sys.argv[1]).predict(pandas.DataFrame([{"frontal": film}]))["report"][0])
"""


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / "experiments.md").read_text(), re.DOTALL)


@pytest.fixture
def film(job):
    return min(Path(job.parameters["chestxray14"]).rglob("*.png"))


def test_the_docs_idea_ends_in_a_verdict(job, film, run_glve, own_module, workspace, registry_of, tmp_path):
    [idea], [settings], data = blocks("python"), blocks("yaml"), str(Path(job.parameters["iu_xray"]).parent)
    own_module("my_idea", idea)
    (tmp_path / "experiment.yaml").write_text(settings)
    commands = [shlex.split(line.replace("DATA", data)) for block in blocks("sh") for line in block.splitlines()]
    baseline, with_idea, compare, (naming, _, *export) = commands
    run_glve(*baseline[1:], *SHORTER)
    run = json.loads(run_glve(*with_idea[1:], *SHORTER, "--json").stdout)

    text, document = run_glve(*compare[1:]).stdout, json.loads(run_glve(*compare[1:], "--json").stdout)
    assert (document["seeds"], document["code"]) == ({"a": 3, "b": 3}, ["my_idea.py"])
    assert document["metrics"]["bleu_4"]["a"] == pytest.approx(run["val"]["bleu_4"]["mean"])
    assert document["metrics"]["length_match"]["interval"] and document["verdict"]["metric"] == "bleu_4"
    assert all(said in text for said in ("the mean of 3 seeds", "my_idea:soft_crop", "differs in:\n  my_idea.py"))
    assert "differ in extractor.crop" in run_glve("compare", "baseline,soft-crop", "baseline", status=2).stderr
    tracker = registry_of(workspace).tracker
    assert {"mlflow.runName": "soft-crop", "idea": "crop"}.items() <= tracker.get(run["run_id"]).tags.items()
    assert tracker.get(run["seeds"][0]["run_id"]).tags["mlflow.runName"] == "seed 0 of soft-crop"

    own_module("my_idea", idea)
    for command in (export, ["predict", film, "--model=4"], ["promote", "4"]):
        assert naming in run_glve(*command, status=2).stderr and "my_idea" not in sys.modules
    named = dict([naming.split("=")])
    run_glve(*export, env=named)
    report = glve_cedt.load("soft-model", own_code="my_idea:soft_crop").report(film)

    own_module("my_idea", idea.replace("8 * heat", "2 * heat"))
    assert "its crop rule gives other results" in run_glve("predict", film, "--model=soft-model", status=2).stderr
    elsewhere = {"cwd": workspace.root, "env": os.environ | {"GLVE_OWN_CODE": ""}, "text": True}
    assert (
        subprocess.check_output([sys.executable, "-c", PYFUNC, tmp_path / "soft-model", film], **elsewhere)
        == f"{report}\n"
    )
    trained = len(steps(workspace, "train"))
    again = json.loads(run_glve(*with_idea[1:], *SHORTER, "--seeds=0", "--json").stdout)
    assert len(steps(workspace, "train")) == trained + 1
    edited = json.loads(run_glve("compare", again["run_id"], run["run_id"], "--metrics=bleu", "--json").stdout)
    assert (edited["code"], edited["settings"], edited["verdict"]["winner"]) == (
        ["my_idea.py"],
        {"a": {}, "b": {}},
        None,
    )


def test_a_reader_takes_a_crop_and_a_run_a_metric_of_ones_own(job, film, prefect, own_module, workspace):
    own_module("corner", "def crop(images, heat): return heat.new_tensor([0, 0, 0.5, 0.5]).expand(len(heat), 4)")
    own_module("counting", "def words(reports, references): return [len(report.split()) for report in reports]")
    changes = "extractor.crop=corner:crop", "evaluate.metrics=clinical,counting:words", "train.epochs=1"
    result = train(job, *changes)
    assert glve_cedt.load("candidate", input_check=False).read(film).views[0].crop == (0, 0, 0.5, 0.5)
    assert result["test"]["words"]["mean"] > 1 and "<th>words</th>" in Path(result["page"]).read_text()

    own_module("counting", "def words(reports, references): return [0 for report in reports]")
    trained = steps(workspace, "train")
    assert train(job, *changes)["test"]["words"]["mean"] == 0 and steps(workspace, "train") == trained


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--tag=idea", "KEY=VALUE"),
        ("--tag=gate=decided", "sets that tag itself"),
        ("--name=champion", "would hide a version"),
        ("--set=evaluate.metrics=scores:one", "a finite number for each report"),
        ("--set=evaluate.metrics=scores:bleu_4", "another score called bleu_4"),
    ],
)
def test_bad_options_are_refused_before_any_work(job, glve_here, own_module, workspace, option, cause):
    own_module("scores", "def one(reports, references): return 1.0\nbleu_4 = one")
    assert cause in glve_here("run", *job.arguments, option, home=workspace.root, status=2).stderr
    assert not workspace.manifests.exists()


def test_runs_that_share_a_reader_say_so(finished, trained, run_glve):
    result = finished.result
    text = run_glve("compare", result["run_id"], "candidate", "--metrics=bleu,clinical").stdout
    assert "the mean of 2 seeds, which share one reader" in text and "The code is the same." in text
    page = Path(result["page"]).read_text()
    assert "share one reader" in result["verdict"] and "(same reader)" in page and "± 0.0000" not in page


def test_results_have_a_row_for_each_study_and_seed(finished, trained, film):
    result = finished.result
    rows = glve_cedt.results(result["run_id"], "test", style="conventional")
    assert rows.groupby("seed")["id"].nunique().to_dict() == dict.fromkeys((0, 1), len(rows) // 2)
    assert rows["term_f1"].mean() == pytest.approx(result["test"]["term_f1"]["mean"])
    served = glve_cedt.results("candidate")
    found = result["tally"]["found"]
    assert (served["found_findings"].sum(), served["true_findings"].sum()) == (found["part"], found["whole"])
    assert {"reference", "report", "bleu_4", "cardiomegaly_probability", "cardiomegaly_truth"} <= set(served)
    with pytest.raises(glve_cedt.InputError, match="No run has that id or name"):
        glve_cedt.results("no-such-run")


def test_the_registered_extractor_loads(trained, film):
    extractor = glve_cedt.load("glve-extractor-demo/1")
    assert extractor.extract(film, film).fused_logits.shape == (2, 1, len(extractor.findings))
    assert extractor.glve.local_branch


def test_the_example_notebook_runs(trained, film, monkeypatch, tmp_path):
    monkeypatch.setenv("FILMS", str(film.parent))
    for variable in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / "jupyter"))
    notebook = NotebookClient(nbformat.read(DOCS / "example.ipynb", 4), timeout=300).execute(cwd=tmp_path)
    shown = [
        output.get("data", {}).get("text/html", "") for cell in notebook.cells for output in cell.get("outputs", ())
    ]
    assert sum("<table" in html for html in shown) == 2 and sum("which marks no finding" in html for html in shown) == 1


def test_mlflow_says_which_style_a_metric_is_of_and_shows_the_curves(finished, registry_of):
    registry, result = registry_of(finished.workspace), finished.result
    parent, denied = registry.tracker.get(result["run_id"]), result["tally"]["denied"]
    assert parent.metrics["as served/test_denied"] == denied["part"] / denied["whole"]
    assert "conventional style, which is not" in parent.tags["mlflow.note.content"]
    curves = [(parent.id, "curves/val_loss_seed_1"), (result["seeds"][1]["run_id"], "epoch_val_loss")]
    on_parent, on_seed = ([point.value for point in registry.client.get_metric_history(*curve)] for curve in curves)
    assert on_parent == on_seed and len(on_seed) == 4
    table = json.loads(parent.text("scores-test-grounded.json"))
    assert table["data"][3][:4] == ["bleu_4", *result["grounded"]["bleu_4"].values()]
    assert "test_grounded_bleu_4_std" not in parent.metrics and len(registry.version("glve-cedt-demo", 1).tags) < 40


def test_validation_is_on_the_page_and_among_the_files(finished, registry_of):
    page = Path(finished.result["page"]).read_text()
    assert "iu-xray: 14 of 14 expectations are met" in page and "0 of 30 fail" in page
    parent = registry_of(finished.workspace).tracker.get(finished.result["run_id"])
    assert json.loads(parent.text("great-expectations-iu-xray.json"))["statistics"]["successful_expectations"] == 14
