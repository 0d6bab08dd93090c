import json
from pathlib import Path

import pytest
from fixtures.pipeline import QUICK, STUDIES, as_options, corrupt_most_images, steps, with_settings

from glve_cedt.components.data.datasets.demo import write_demo_data
from glve_cedt.flows import stages
from glve_cedt.flows.retrain import retrain
from glve_cedt.infra.errors import InputError

pytestmark = pytest.mark.usefixtures("prefect")


def test_without_sources_it_fails_and_never_trains_on_the_demo(workspace):
    with pytest.raises(InputError, match="no sources"):
        retrain()
    assert not workspace.demo.exists()


def test_new_studies_are_reported_and_trained_on_once_and_bad_ones_leave_the_champion(
    job, trained, registry_of, all_runs, tmp_path
):
    registry = registry_of(trained)
    stages.promote(1, force=True, reason="There has to be a champion.")
    iu_xray, _ = write_demo_data(tmp_path / "data", studies=STUDIES + 4, labelled=0, seed=0)
    beyond_reach = "gate.min_margin_over_shuffled=1"
    parameters = with_settings(job, beyond_reach, "train.epochs=1", iu_xray=str(iu_xray), chestxray14=None)
    assert retrain(**parameters, return_state=True).name == "Refused"
    assert retrain(**parameters, return_state=True).name == "Skipped"
    assert registry.version("glve-cedt-demo", 3).tags["extractor"] == "glve-extractor-demo/1"
    [run] = [run for run in all_runs(registry) if run.data.tags.get("flow") == "retrain"]

    def logged(name):
        return json.loads(Path(registry.client.download_artifacts(run.info.run_id, name, str(tmp_path))).read_text())

    assert logged("changes.json")["added"] == [f"CXR{number}" for number in range(STUDIES + 1, STUDIES + 5)]
    decision = logged("decision.json")
    assert (decision["version"], decision["champion"]) == ("glve-cedt-demo/3", "glve-cedt-demo/1")

    corrupt_most_images(iu_xray)
    with pytest.raises(InputError, match="failed validation"):
        retrain(**parameters)
    assert registry.aliases("glve-cedt-demo") == {"champion": 1, "candidate": 3}


def test_labels_alone_retrain_a_reader_that_passes_the_gate_and_is_rolled_back_to(run_glve, workspace, tmp_path):
    def answer(*arguments):
        return json.loads(run_glve(*arguments, "--json").stdout)

    _, labelled = write_demo_data(tmp_path / "data", studies=0, labelled=300, seed=0)
    overrides = [*QUICK, "finetune.epochs=12", "evaluate.test=false", "gate.reserve=0.8", "gate.max_false_denials=0.5"]
    overrides += ["gate.min_studies=15", "gate.min_positives=8", "gate.reason=The set is small."]
    parameters = {"chestxray14": str(labelled), "preset": "tiny"}
    with pytest.raises(InputError, match="needs a reason"):
        retrain(**parameters, overrides=overrides[:-1])
    assert retrain(**parameters, overrides=overrides, return_state=True).name == "Completed"
    assert retrain(**parameters, overrides=overrides, return_state=True).name == "Skipped"
    [first] = answer("models")
    assert (first["name"], first["aliases"]) == ("glve-cedt-demo", ["candidate", "champion"])
    assert first["decisions"][0]["studies"]["source"] == "the validation studies that were kept back"

    trained = steps(workspace, "finetune")
    recalibrated = as_options([*overrides, "findings.max_miss=0.2"])
    printed = run_glve("run", f"--chestxray14={labelled}", "--preset=tiny", *recalibrated).stdout
    assert "glve-reader-demo/2" in printed and "Model:       glve-cedt-demo/2" in printed
    assert steps(workspace, "finetune") == trained
    compared = answer("compare", "1", "2")
    assert compared["split"] == "val" and compared["metrics"]["brier_score"]["difference"] == 0
    assert answer("promote", "2", "--force", "--reason=It denies more.")["champion"] == "glve-cedt-demo/1"
    assert answer("rollback")["version"] == "glve-cedt-demo/1"
    assert answer("predict", next(labelled.rglob("*.png")))["model"] == "glve-cedt-demo/1"
