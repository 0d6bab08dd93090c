import json
import os
import re
import resource
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
from fixtures import layouts
from PIL import Image

import glve_cedt
from glve_cedt.components.data.datasets.demo import draw_phantom


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("images"), np.random.default_rng(704)
    draw_phantom(rng, ["cardiomegaly"], "frontal", 192).save(folder / "front.png")
    draw_phantom(rng, ["cardiomegaly"], "lateral", 192).save(folder / "side.png")
    draw_phantom(rng, ["pleural_effusion"], "frontal", 192).save(folder / "other.png")
    return folder


def test_the_registry_and_the_exported_folder_give_the_same_report(glve_here, small_model, images, monkeypatch):
    done = glve_here("predict", "side.png", "front.png", home=small_model.home, cwd=images)
    monkeypatch.setenv("GLVE_HOME", str(small_model.home))
    study = (images / "front.png", images / "side.png")
    report, states, cautions = done.stdout.split("\n\n")

    assert report == glve_cedt.load("candidate").report(*study) == glve_cedt.load(small_model.exported).report(*study)
    assert re.match(r"Present: Cardiomegaly \d+%\n", states) and "Not assessed: " in done.stdout
    assert "Model: glve-cedt-demo/1. For research only" in cautions
    assert "no champion yet: using glve-cedt-demo/1" in done.stderr
    assert "synthetic" in done.stderr


def test_a_table_of_studies_with_an_exported_folder_and_no_registry(glve, small_model, images, tmp_path):
    studies = {
        "both": ["front.png", "side.png"],
        "swapped": ["side.png", "front.png"],
        "alone": ["other.png"],
        "twice": ["other.png", "front.png"],
    }
    table = images / "studies.csv"
    table.write_text("\n".join(["id,image 1,image 2", *(",".join([id, *files]) for id, files in studies.items())]))
    done = glve(
        "predict", "--studies", table, "--model", small_model.exported, "--json", home=tmp_path / "none", cwd=tmp_path
    )
    results, predictor = json.loads(done.stdout), glve_cedt.load(small_model.exported)

    expected = [(id, predictor.report(*(images / file for file in files))) for id, files in studies.items()]
    assert [(result["id"], result["report"]) for result in results] == expected
    both, swapped, alone, twice = results
    assert both["report"] == swapped["report"] != alone["report"] == twice["report"]
    assert both["views"] == swapped["views"]
    assert (alone["findings"]["pleural_effusion"], alone["model"]) == ("present", predictor.name)
    assert [len(result["warnings"]) for result in results] == [0, 0, 0, 1]
    assert "Study twice: Both images look like frontal views" in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "either one study's images or --studies"),
        (["gone.png"], "gone.png can't be read"),
        (["front.png", "side.png", "other.png"], "3 were given"),
        ([".", "--out=table.xlsx"], "must end in .csv, .parquet or .jsonl"),
        ([".", "--out=front.png/table.csv"], "can't be written"),
        (["front.png"], "No model is registered yet"),
    ],
)
def test_bad_input_is_one_message(glve_here, images, tmp_path, arguments, cause):
    done = glve_here("predict", *arguments, home=tmp_path, cwd=images, status=2)
    assert cause in done.stderr
    assert done.stdout == ""


def test_a_column_or_an_option_states_the_view(glve_here, small_model, images):
    (images / "stated.csv").write_text("id,frontal,lateral\na,NA,front.png")
    for arguments in (["--studies=stated.csv"], ["--lateral=front.png"]):
        done = glve_here("predict", *arguments, "--json", home=small_model.home, cwd=images)
        assert '"view": "lateral"' in done.stdout and "front.png is stated to be lateral" in done.stderr


@pytest.fixture(scope="module")
def folder(images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("studies")
    shutil.copy(images / "front.png", folder / "=heart.png")
    (folder / "cut.png").write_bytes((images / "front.png").read_bytes()[:500])
    Image.new("L", (64, 64)).save(folder / "blank.png")
    case = next(case for case in layouts.cases(20, 0) if len(case.views) == 2)
    for at in range(3):
        layouts.write_dicom(folder / f"export/IM{at}", case, at % 2, StudyInstanceUID="1.2", SOPInstanceUID=f"1.2.{at}")
    return folder


@pytest.mark.parametrize("suffix", [".CSV", ".parquet", ".jsonl"])
def test_a_folder_gives_a_row_for_each_study_and_a_bad_one_stops_nothing(
    glve_here, small_model, folder, tmp_path, suffix
):
    out = tmp_path / f"new/table{suffix}"
    done = glve_here("predict", folder, "--out", out, home=small_model.home)
    read = {".CSV": pd.read_csv, ".parquet": pd.read_parquet, ".jsonl": lambda path: pd.read_json(path, lines=True)}
    dicom, heart, blank, cut = read[suffix](out).to_dict("records")
    assert "2 of 4 studies could not be read" in done.stderr and "Wrote 4 rows" in done.stdout

    expected = glve_cedt.load(small_model.exported).read(folder / "=heart.png")
    assert (heart["id"], heart["report"]) == ("'" * (suffix == ".CSV") + "=heart.png", expected.report)
    assert heart["cardiomegaly_probability"] == pytest.approx(
        expected.assessment["cardiomegaly"]["probability"], abs=2e-4
    )
    assert (heart["cardiomegaly_state"], heart["pneumothorax_state"]) == ("present", "not_assessed")
    assert pd.isna([heart["error"], heart["pneumothorax_probability"], cut["report"], cut["cardiomegaly_state"]]).all()
    assert "failed the input check" in blank["error"] and "damaged or cut short" in cut["error"]
    assert dicom["id"] == "1.2" and "Of 3 images, only" in str(dicom["warnings"])


def test_a_table_goes_on_past_a_bad_study(glve_here, small_model, images, folder, tmp_path):
    rows = "id,frontal", "a,gone.png", f"b,{folder / 'blank.png'}", f"c,{images / 'front.png'}"
    (table := tmp_path / "studies.csv").write_text("\n".join(rows))
    run = partial(glve_here, "predict", "--studies", table, home=small_model.home)
    missing, refused, read = json.loads(run("--json", "--style=conventional").stdout)
    assert "gone.png can't be read" in missing["error"] and "failed the input check" in refused["error"]
    assert "No pneumothorax" in read["report"] and "b: Error: " in run().stdout
    assert "the table of studies itself" in run("--out", table, status=2).stderr


def test_out_names_no_patients_folder_and_replaces_only_its_own_table(glve_here, small_model, tmp_path):
    export, case = layouts.dicom(tmp_path / "export", layouts.cases(2)), layouts.cases(3)[2]
    layouts.write_dicom(export / "MARLOWE_1/1/IM1", layouts.cases(1)[0], 1, ViewPosition="PA")
    layouts.write_dicom(export / "MARLOWE_3/no-uid", case, 0, StudyInstanceUID="", PixelData=b"cut ")
    case.image(0).save(export / os.fsdecode("caf\xe9.png".encode("latin-1")))
    run = partial(glve_here, "predict", export, "--no-input-check", "--out", home=small_model.home)
    reports = (export / "reports.csv").read_bytes()
    assert "not a table that `glve predict` wrote" in run(export / "reports.csv", status=2).stderr
    assert (export / "reports.csv").read_bytes() == reports
    for _ in range(2):
        assert "Wrote 4 rows" in run(export / "results.csv").stdout
    written = (export / "results.csv").read_text()
    assert "MARLOWE" not in written and "DICOM file 2 was read as the lateral" in written and r"caf\xe9.png" in written


@pytest.mark.parametrize("command", [["export"], ["predict", ".", "--out"]], ids=["export", "predict"])
def test_a_full_disk_is_named_with_advice_that_fits_it(glve, small_model, images, tmp_path, command):
    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    arguments = [*command, tmp_path / "target.csv", "--model", small_model.exported]
    done = glve(*arguments, home=tmp_path / "home", cwd=images, status=1, preexec_fn=fill_the_disk)
    assert re.search(r"target\.csv.*free some space on that disk", done.stderr) and "prune" not in done.stderr
    assert not (tmp_path / "target.csv").exists()


def test_an_image_that_is_no_chest_is_refused_unless_the_check_is_off(glve_here, small_model, folder):
    run = partial(glve_here, "predict", folder / "blank.png", "--json", home=small_model.home)
    assert "blank.png failed the input check" in run(status=2).stderr
    assert "failed the input check" in json.loads(run("--no-input-check").stdout)["warnings"][-1]


def test_a_refused_image_leaves_an_earlier_table_as_it_is(glve_here, small_model, images, folder, tmp_path):
    run = partial(glve_here, "predict", "--out", tmp_path / "table.csv", home=small_model.home)
    assert "Wrote 1 rows" in run(images / "front.png").stdout
    table = (tmp_path / "table.csv").read_text()
    assert "failed the input check" in run(folder / "blank.png", status=2).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == [table] and "front.png" in table


def test_the_reader_is_a_model_of_its_own_with_a_card(glve_here, small_model, images):
    run = partial(glve_here, home=small_model.home)
    alone, whole = (
        json.loads(run("predict", images / "front.png", f"--model={ref}", "--json").stdout)
        for ref in ("glve-reader-demo/1", 1)
    )
    assert (alone["findings"], alone["assessment"]) == (whole["findings"], whole["assessment"])
    card = run("models", "glve-reader-demo/1").stdout
    assert re.search(r"- cardiomegaly: \d+ of iu-xray, AUROC [\d.]+; `absent` also by chestxray14", card)
    assert re.search(r"- nodule: \d+ of chestxray14, .*needs the frontal", card)
    assert re.search(r"- Not assessed, too few labels to learn from: .*pneumothorax", card)
    assert "holds only for studies like those that set it" in card and "- Denied, of the clinical findings: " in card
