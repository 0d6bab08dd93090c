"""What users stored with commit c7c9bb8 opens whole, and gives the answers that it gave then."""

import json
from pathlib import Path

import pytest
from fixtures.released import assert_holds, unpack
from PIL import Image

from glve_cedt.components.data.manifest import read_manifest, read_studies
from glve_cedt.components.writer.pretraining import load_pretrained

# How today's gate differs from that release's, on the same models and studies.
CHANGED_SINCE = {
    "reads_image": {"passed": False, "figure": 0.303659},  # 12 studies are too few, and the control is a mean
    "clinical_gain": {"figure": 1.6345, "threshold": 2.39},  # in standard errors
    "bleu_4_loss": {"figure": 0.021389},  # the difference, not its lower bound
}


@pytest.fixture(autouse=True)
def recorded(tmp_path, monkeypatch):
    """The release's answers. Its workspace is the `workspace` fixture's."""
    answers = unpack("c7c9bb8", tmp_path)
    # The columns frontal and lateral hold the images in any order, since that release went by the pixels alone.
    table = tmp_path / "studies.csv"
    table.write_text(table.read_text().replace("frontal,lateral", "image 1,image 2"))
    monkeypatch.chdir(tmp_path)
    return answers


@pytest.fixture
def answer(glve_here, workspace):
    def run(command, home=workspace.root):
        return json.loads(glve_here(*command.split(), "--json", home=home).stdout)

    return run


def assert_same_answer(actual, expected, name):
    if name == "promote":  # later releases have more checks
        checks = {check["name"]: check for check in actual["checks"]}
        actual["checks"] = [checks[check["name"]] for check in expected["checks"]]
        expected = expected | {"checks": [check | CHANGED_SINCE.get(check["name"], {}) for check in expected["checks"]]}
    assert_holds(actual, expected, name)


def test_its_models_are_listed_used_compared_promoted_and_rolled_back_as_by_its_release(recorded, answer):
    for name, entry in recorded.items():
        assert_same_answer(answer(entry["command"]), entry["output"], name)
    history = [[decision["outcome"] for decision in version["decisions"]] for version in answer("models")]
    assert history == [["promoted", "restored"], ["forced", "restored", "rolled back"], ["forced", "rolled back"]]


@pytest.mark.parametrize(("version", "model_format"), [(1, 1), (2, 2)])
def test_a_model_of_each_format_is_exported_and_writes_the_same_reports(recorded, answer, version, model_format):
    answer(f"export exported --model={version}")
    [description] = Path("exported").glob("data/*/model.json")
    assert json.loads(description.read_text())["format_version"] == model_format
    reports = [study["report"] for study in answer("predict --studies=studies.csv --model=exported")]
    assert reports == [study["report"] for study in recorded[f"predict {version}"]["output"]]


def test_its_manifests_and_extractors_open(workspace, registry_of):
    paths = sorted(path for path in workspace.manifests.iterdir() if "excluded" not in path.name)
    labelled, studies = map(read_manifest, paths)
    assert (len(read_studies(labelled)), len(read_studies(studies))) == (30, 100)
    assert all(len(study.labels) == 14 for study in read_studies(labelled))
    assert all(study.report and study.report_labels for study in read_studies(studies))
    registry = registry_of(workspace)
    extractors = [
        load_pretrained(registry.download(version))[0] for version in registry.versions("glve-extractor-demo")
    ]
    assert {extractor.head.out_features for extractor in extractors} == {14}


def test_it_gives_the_same_answers_after_it_has_been_moved(recorded, answer, workspace, tmp_path):
    home = workspace.root.rename(tmp_path / "a new place é")
    for name, entry in recorded.items():
        if name != "models":  # which lists the new paths
            assert_same_answer(answer(entry["command"], home), entry["output"], name)


def test_a_released_model_keeps_its_style_and_refuses_only_a_blank_image(answer, glve_here, workspace):
    Image.new("L", (64, 64)).save("blank.png")
    assert "is blank" in glve_here("predict", "blank.png", "--model=1", home=workspace.root, status=2).stderr
    Image.radial_gradient("L").save("no-chest.png")
    without_reader = answer("predict --frontal=no-chest.png --model=1")
    with_reader = answer("predict --frontal=no-chest.png --model=2")
    assert without_reader["style"] == with_reader["style"] == "conventional" and without_reader["assessment"] == {}
    states = {verdict["state"] for verdict in with_reader["assessment"].values()}
    assert states <= {"present", "indeterminate", "not_assessed"}


def test_a_released_model_is_audited_without_what_it_was_pretrained_on(run_glve, workspace):
    [manifest] = [path for path in workspace.manifests.glob("chestxray14-*") if "excluded" not in path.name]
    options = ["--model=2", "--chestxray14=data/chestxray14", "--on=all", "--set=evaluate.resamples=100", "--json"]
    audit = json.loads(run_glve("evaluate", *options).stdout)
    assert audit["n"] == read_manifest(manifest).splits["test"] and audit["left_out"]["seen in training"] > 0
