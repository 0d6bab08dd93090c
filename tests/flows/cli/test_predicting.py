import json

import numpy as np
import pytest

import glve_cedt
from glve_cedt.components.data.datasets.phantoms import draw_phantom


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
    report, _, findings, model = done.stdout.splitlines()

    assert report == glve_cedt.load("candidate").report(*study) == glve_cedt.load(small_model.exported).report(*study)
    assert findings == "Findings: cardiomegaly (present)"
    assert model == "Model: glve-cedt-demo/1. For research only."
    assert "no champion yet: using its candidate" in done.stderr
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
    results, reporter = json.loads(done.stdout), glve_cedt.load(small_model.exported)

    expected = [(id, reporter.report(*(images / file for file in files))) for id, files in studies.items()]
    assert [(result["id"], result["report"]) for result in results] == expected
    both, swapped, alone, twice = results
    assert both["report"] == swapped["report"] != alone["report"] == twice["report"]
    assert both["views"] == swapped["views"]
    assert (alone["findings"]["pleural_effusion"], alone["model"]) == ("present", reporter.name)
    assert [len(result["warnings"]) for result in results] == [0, 0, 0, 1]
    assert "Study twice: Both images look like frontal views" in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "either one study's images or --studies"),
        (["gone.png"], "gone.png can't be read"),
        (["front.png", "side.png", "other.png"], "3 were given"),
        (["front.png"], "No model is registered yet"),
    ],
)
def test_bad_input_is_one_message(glve, images, tmp_path, arguments, cause):
    done = glve("predict", *arguments, home=tmp_path, cwd=images, status=2)
    assert cause in done.stderr
    assert done.stdout == ""


def test_a_column_or_an_option_states_the_view(glve_here, small_model, images):
    (images / "stated.csv").write_text("id,frontal,lateral\na,NA,front.png")
    for arguments in (["--studies=stated.csv"], ["--lateral=front.png"]):
        done = glve_here("predict", *arguments, "--json", home=small_model.home, cwd=images)
        assert '"view": "lateral"' in done.stdout and "front.png is stated to be lateral" in done.stderr
