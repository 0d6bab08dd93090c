"""The code that a model version carries."""

import shutil
from pathlib import Path

import mlflow.pyfunc
import pandas as pd

import glve_cedt
from glve_cedt.components.inference.predictor import Predictor

CHECKOUT = Path(__file__).parents[3]


def test_it_is_an_unchanged_copy_without_the_training_code(small_model):
    [package] = (small_model.exported / "code").iterdir()
    files = [path.relative_to(package) for path in package.rglob("*.*") if path.suffix != ".pyc"]
    copies = [file for file in files if file.name != "__init__.py"]
    assert Path("components/text/labeller/lexicon.yaml") in copies
    assert all((package / file).read_bytes() == (CHECKOUT / file).read_bytes() for file in copies)
    assert not (package / "components/training").exists()


def test_two_versions_and_the_installed_package_each_run_their_own_in_one_process(small_model, tmp_path):
    other = Path(shutil.copytree(small_model.exported, tmp_path / "other"))
    [package] = (other / "code").iterdir()
    (other / "MLmodel").write_text((other / "MLmodel").read_text().replace(package.name, "glve_cedt_other"))
    wording = package.rename(package.with_name("glve_cedt_other")) / "components/inference/prediction.py"
    wording.write_text(wording.read_text() + "whole_text = lambda *_: 'From other code.'\n")
    ours = Path(shutil.copytree(small_model.exported, tmp_path / "ours"))
    image = next(small_model.home.parent.rglob("*.png")).read_bytes()

    models = [mlflow.pyfunc.load_model(folder) for folder in (other, ours)]
    reports = [model.predict(pd.DataFrame([{"frontal": image}]))["report"][0] for model in models]
    installed = glve_cedt.load(other)
    assert reports == ["From other code.", installed.report(image)] and isinstance(installed, Predictor)
