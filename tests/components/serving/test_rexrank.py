import json
import math

import numpy as np
import pytest

import glve_cedt
from glve_cedt.components.data.datasets.demo import draw_phantom
from glve_cedt.components.serving.result_files import read_rexrank


def study(paths, views, key, findings="The heart is enlarged."):
    texts = {"section_findings": findings, "section_impression": "Cardiomegaly.", "context": math.nan}
    return {"image_path": paths, "frontal_lateral": views, "key_image_path": key, "report": "Findings: ...", **texts}


@pytest.fixture
def given(tmp_path):
    (tmp_path / "images").mkdir()
    for name, view in {"a": "frontal", "b": "frontal", "c": "lateral"}.items():
        draw_phantom(np.random.default_rng(0), ["cardiomegaly"], view, 128).save(tmp_path / f"images/{name}.png")
    document = {
        "three": study(["/a.png", "/c.png", "/b.png"], ["antero-posterior", "left lateral", "Frontal"], "/b.png"),
        "unstated": study(["c.png", "a.png"], math.nan, "a.png", "No effusion."),
        "lost": study(["gone.png"], ["Frontal"], "gone.png"),
    }
    (tmp_path / "in.json").write_text(json.dumps(document))
    return tmp_path / "in.json"


def test_the_key_image_is_read_with_one_of_the_other_view(given, tmp_path):
    _, studies = read_rexrank(given, tmp_path / "images")
    assert [(one.path[-5:], one.view) for one in studies["three"].files] == [("b.png", "frontal"), ("c.png", "lateral")]
    with pytest.raises(glve_cedt.InputError, match=r"No study of .* has its images under"):
        read_rexrank(given, tmp_path)
    given.write_text("[1]")
    with pytest.raises(glve_cedt.InputError, match="not in ReXrank's form"):
        read_rexrank(given, tmp_path)


def test_the_file_comes_back_with_predictions_and_can_be_scored(given, small_model, glve_here, tmp_path):
    options = [f"--input_json_file={given}", "--save_json_file=out.json", "--img_root_dir=images"]
    done = glve_here("rexrank", *options, f"--model={small_model.exported}", home=tmp_path / "home", cwd=tmp_path)
    written = json.loads((out := tmp_path / "out.json").read_text())
    reports = {id: one.pop("model_prediction") for id, one in written.items()}
    assert json.dumps(written) == given.read_text() and "Study lost gets an empty report" in done.stderr
    model = glve_cedt.load(small_model.exported, "conventional")
    assert reports["three"] == model.report(tmp_path / "images/b.png", tmp_path / "images/c.png") != reports["lost"]
    for section, added in {"findings": "", "both": " Cardiomegaly."}.items():
        references = {id: one["section_findings"] + added for id, one in written.items()}
        expected = glve_cedt.score(reports, references, metrics="bleu")["metrics"]
        assert glve_cedt.score(out, out, metrics="bleu", section=section)["metrics"] == expected
