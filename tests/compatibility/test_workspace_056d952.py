"""What users stored with commit 056d952 is listed, predicts, is audited, promoted and rolled back.

Its probabilities are what they were then. Its states follow today's bands, and its grounded reports today's form.

`write_workspace.py` says what the archive holds: the workspaces `workspace` and `readers`, and the folder `exported`.
"""

import pytest
from fixtures.released import assert_holds, unpack

import glve_cedt
from glve_cedt.components.reader.assessment import kinds_of

ROUNDING = 2e-4  # probabilities have four decimals, and the last may differ between machines
OF_A_PREDICTION = ("id", "model", "style")
OF_AN_AUDIT = ("model", "style", "n", "left_out")
OF_A_FINDING = ("positives", "negatives", "auroc", "average_precision", "calibration_error")
OF_A_DECISION = ("outcome", "version", "champion")


@pytest.fixture(autouse=True)
def recorded(tmp_path, monkeypatch):
    """The release's answers. Its archive is in the current folder."""
    monkeypatch.chdir(tmp_path)
    return unpack("056d952", tmp_path)


def only(keys, document):
    return {key: document[key] for key in keys}


def assert_same_predictions(predictions, entry):
    expected = [only(OF_A_PREDICTION, prediction) for prediction in entry["output"]]
    assert_holds(predictions, expected, entry["command"])
    for prediction, then in zip(predictions, entry["output"], strict=True):
        assert_same_assessment(prediction["assessment"], then["assessment"])
        if prediction["style"] == "conventional" and stated(prediction["assessment"]) == stated(then["assessment"]):
            assert prediction["report"] == then["report"] or "not read" in prediction["report"]


def stated(assessment):
    return {name: one["state"] for name, one in assessment.items() if one["state"] in ("present", "possible")}


def assert_same_assessment(assessment, then):
    assert assessment.keys() == then.keys()
    for finding, now in assessment.items():
        probabilities = [then[name]["probability"] for name in (finding, *kinds_of(finding)) if name in then]
        assert any(now["probability"] == pytest.approx(one, abs=ROUNDING) for one in probabilities), finding
        if now["state"] not in ("not_assessed", "absent"):
            band = (
                "present"
                if now["probability"] >= 0.75
                else "possible"
                if now["probability"] >= 0.25
                else "indeterminate"
            )
            assert now["state"] == band
        assert now["state"] != "absent" or then[finding]["state"] == "absent"


@pytest.mark.parametrize("name", ["models", "readers"])
def test_its_models_are_listed(recorded, answer, name):
    assert_holds(answer("models --style=conventional", recorded[name]["home"]), recorded[name]["output"], name)
    assert {version["style"] for version in answer("models", recorded[name]["home"])} == {"grounded"}


def test_its_models_readers_and_export_predict_the_same_probabilities(recorded, answer):
    entries = [entry for name, entry in recorded.items() if name.startswith("predict")]
    assert len(entries) == 6
    for entry in entries:
        assert_same_predictions(answer(entry["command"], entry["home"]), entry)


def test_its_export_loads_in_python(recorded, tmp_path):
    prediction = glve_cedt.load("exported").read(*sorted(tmp_path.glob("elsewhere/**/CXR1_*.png")))
    expected = recorded["predict with the export"]["output"][0]
    assert prediction.report.startswith("Findings:") and prediction.drafted is None  # its writer can't draft this style
    assert_same_assessment(prediction.assessment, expected["assessment"])


@pytest.mark.parametrize("name", ["audit", "audit the export", "audit a reader alone"])
def test_audits_give_the_same_scores(recorded, answer, up, prefect, name):
    entry = recorded[name]
    findings = {
        name: only(OF_A_FINDING, row) for name, row in entry["output"]["findings"].items() if name != "lung_lesion"
    }
    expected = only(OF_AN_AUDIT, entry["output"]) | {"findings": findings}
    assert_holds(answer(entry["command"], entry["home"], up.env), expected, name, ROUNDING)


def test_its_champion_is_rolled_back_and_promoted_again(recorded, answer):
    for name, served in (("rollback", "predict 1"), ("promote", "predict 2")):
        assert_holds(answer(recorded[name]["command"]), only(OF_A_DECISION, recorded[name]["output"]), name)
        assert_same_predictions(answer("predict --studies=studies.csv"), recorded[served])
    assert [version["aliases"] for version in answer("models")] == [["previous"], ["candidate", "champion"]]


def test_its_reader_alone_becomes_the_champion_and_keeps_its_number_and_answers(recorded, answer):
    decision = answer("promote --force --reason=Enough.", "readers")
    assert (decision["version"], decision["outcome"]) == ("glve-cedt-demo/1", "forced")
    assert [version["aliases"] for version in answer("models", "readers")] == [["candidate", "champion"]]
    entry = recorded["predict with a reader alone"]
    expected = [prediction | {"model": "glve-cedt-demo/1"} for prediction in entry["output"]]
    assert_same_predictions(answer("predict --studies=studies.csv", "readers"), entry | {"output": expected})
