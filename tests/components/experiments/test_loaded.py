"""A model as a notebook uses it."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import glve_cedt


@pytest.fixture(scope="module")
def model(small_model):
    return glve_cedt.load(small_model.exported)


@pytest.fixture(scope="module")
def films(small_model):
    return sorted((small_model.home.parent / "chestxray14/images").glob("*.png"))[:40]


@pytest.mark.parametrize(
    "form",
    [
        lambda grey: grey,
        lambda grey: grey / 255,
        lambda grey: grey.astype(np.int64),
        lambda grey: grey.astype(np.uint16) * 257,
        lambda grey: np.dstack([grey] * 3),
        lambda grey: torch.tensor(grey)[None] / 255,
    ],
)
def test_an_array_is_read_like_its_file(model, films, form):
    assert model.read(form(np.array(Image.open(films[0])))).probabilities == model.read(films[0]).probabilities


@pytest.mark.parametrize("given", [np.zeros((2, 64, 64, 3)), np.full((64, 64), np.nan), np.zeros(9), ["a.png"], 3])
def test_what_is_no_image_is_explained(model, given):
    with pytest.raises(glve_cedt.InputError, match=r"The first image is a \w+ that is not one image"):
        model.report(given)


def test_a_dataframe_gives_the_table_of_the_command(small_model, model, films, glve_here, tmp_path):
    studies = pd.DataFrame({"Study ID": [1.0, 2.0, 3.0], "Frontal": [*films[:2], "lost.png"], "lateral": np.nan})
    studies.index = [7, 5, 9]
    studies.to_csv(tmp_path / "studies.csv", index=False)
    options = "--studies", "studies.csv", "--out", "out.parquet", "--model", small_model.exported
    glve_here("predict", *options, home=tmp_path, cwd=tmp_path)
    written, results = pd.read_parquet(tmp_path / "out.parquet"), model.predict(studies)

    assert list(results) == list(written) and list(results.index) == [7, 5, 9]
    compared = [name for name in written if name == "id" or name == "report" or name.endswith("_probability")]
    pd.testing.assert_frame_equal(results[compared].reset_index(drop=True), written[compared], check_dtype=False)
    assert "lost.png" in results.loc[9, "error"]
    assert model.read(studies).equals(results) and model.report(studies).equals(results["report"])
    assert model.predict(tmp_path / "studies.csv")["report"][0] == results.loc[7, "report"]


def test_without_a_column_of_ids_the_index_has_them(model, films):
    assert list(model.predict(pd.DataFrame({"image": films[:2]}, index=["x", "y"]))["id"]) == ["x", "y"]
    with pytest.raises(glve_cedt.InputError, match="The DataFrame's column image holds images"):
        model.predict(pd.DataFrame({"image": [films[0].read_bytes()]}))
    with pytest.raises(glve_cedt.InputError, match="The DataFrame has no column for images"):
        model.predict(pd.DataFrame({"id": [1], "film": ["a"]}))


def test_a_script_needs_no_guard_for_many_studies(small_model, films, tmp_path):
    pd.DataFrame({"id": range(len(films)), "frontal": films}).to_csv(tmp_path / "studies.csv")
    script = f"import glve_cedt\nprint(len(glve_cedt.load({str(small_model.exported)!r}).predict('studies.csv')))"
    (tmp_path / "script.py").write_text(script)
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True) == f"{len(films)}\n"


def test_a_prediction_shows_its_pictures_and_keeps_text_as_text(model, films):
    prediction = model.read(films[0])
    stated = {"states": prediction.states | {"nodule": "present"}, "maps": {"nodule": np.eye(2)}}
    chances = prediction.probabilities | {"nodule": 0.9}
    html = replace(prediction, warnings=["<script>.png is blank."], probabilities=chances, **stated)._repr_html_()
    captions = ("Frontal view", "GLVE&#39;s heat map", "GLVE&#39;s crop", "The model&#39;s map of pulmonary nodule")
    assert all(f"<figcaption>{caption}" in html for caption in captions)
    assert prediction.sections["impression"] in html and "<script>" not in html


def test_the_networks_are_those_that_answer(model, films):
    assert isinstance(model.glve, torch.nn.Module) and isinstance(model.cedt, torch.nn.Module)
    assert model.extract(films[0]).boxes[0].tolist() == pytest.approx(model.read(films[0]).views[0].crop, abs=1e-4)


def test_dataframes_are_scored_like_mappings():
    reports = pd.DataFrame({"id": [1, 2], "prediction": ["Mild cardiomegaly.", None]})
    references = pd.DataFrame({"report": ["No edema.", "Cardiomegaly."]}, index=[2, 1])
    expected = glve_cedt.score({1: "Mild cardiomegaly.", 2: ""}, references["report"], metrics="bleu,clinical")
    assert glve_cedt.score(reports, references, metrics="bleu,clinical") == expected
    assert expected["metrics"]["clinical_micro_f1"] == 1
