"""A damaged model is refused, where it would otherwise answer wrongly."""

import json
import shutil

import pytest

import glve_cedt
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.infra.errors import InputError


@pytest.fixture
def exported(small_model, tmp_path):
    return shutil.copytree(small_model.exported, tmp_path / "exported")


def zero_the_end(path):
    path.write_bytes(path.read_bytes()[:-400] + bytes(400))


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a model folder"):
        Predictor(tmp_path)


def test_so_is_one_with_any_file_changed_or_missing(exported):
    files = [path for path in exported.glob("data/**/*.*") if path.name != "checksums.json"]
    assert len(files) >= 7
    for path in files:
        whole = path.read_bytes()
        path.write_bytes(whole + b" ")
        with pytest.raises(InputError, match=f"{path.name} is missing, damaged or of another model"):
            Predictor(exported)
        path.unlink()
        with pytest.raises(InputError, match=rf"{path.name}|not a model folder"):
            Predictor(exported)
        path.write_bytes(whole)
    (files[0].parent / ".DS_Store").write_text("left by a file manager")
    assert Predictor(exported).synthetic


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("members.safetensors", zero_the_end, "doesn't fit the weights"),
        (
            "reader.json",
            lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | {"ensemble": "another"})),
            "doesn't fit the weights",
        ),
        ("reader.json", lambda path: path.write_text('{"format_version": 99}'), "later release"),
        ("weights.safetensors", lambda path: path.write_bytes(path.read_bytes()[:100]), "damaged"),
        ("input-check.json", lambda path: path.write_bytes(path.read_bytes()[:100]), "damaged"),
    ],
)
def test_an_export_without_checksums_opens_and_is_checked_as_far_as_it_can_be(exported, name, damage, cause):
    next(exported.rglob("checksums.json")).unlink()
    assert Predictor(exported).synthetic
    damage(next(exported.glob(f"data/**/{name}")))
    with pytest.raises(InputError, match=cause):
        Predictor(exported).load_networks()


def test_a_bad_copy_never_stays_in_the_cache(small_model, tmp_path, monkeypatch):
    home = shutil.copytree(small_model.home, tmp_path / "workspace")
    monkeypatch.setenv("GLVE_HOME", str(home))
    [cached], [stored] = (list(home.glob(f"{folder}/**/weights.safetensors")) for folder in ("cache/models", "mlflow"))
    zero_the_end(cached)
    glve_cedt.load("candidate")
    assert cached.read_bytes() == stored.read_bytes()

    zero_the_end(cached)
    zero_the_end(stored)
    with pytest.raises(InputError, match="fail their checksum"):
        glve_cedt.load("candidate")
    assert not list(home.glob("cache/models/**/weights.safetensors"))
