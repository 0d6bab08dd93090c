import pytest
from fixtures.pipeline import LABELLED_IMAGES, QUICK, STUDIES, steps

from glve_cedt.flows import stages
from glve_cedt.flows.evaluate import evaluate

pytestmark = pytest.mark.usefixtures("prefect")


def test_ingest_gives_a_manifest_for_each_source(job, workspace):
    manifests = stages.ingest(iu_xray=job.parameters["iu_xray"], chestxray14=job.parameters["chestxray14"])
    assert [manifest.rows for manifest in manifests] == [STUDIES, LABELLED_IMAGES]


def test_pretraining_alone_is_the_step_that_a_whole_run_reuses(job, finished, workspace):
    version = stages.pretrain_glve(chestxray14=job.parameters["chestxray14"], preset="tiny", overrides=QUICK)
    assert version == "glve-extractor-demo/1"
    assert steps(workspace, "pretrain").keys() == steps(finished.workspace, "pretrain").keys()


def test_a_pruned_workspace_is_audited_as_its_run_scored_it(finished, trained, run_glve):
    run_glve("prune", "--days=0")
    audit = evaluate(style="conventional", overrides=QUICK).to_json()
    scores = {name: spread["best"] for name, spread in finished.result["test"].items()}
    assert audit["metrics"].items() >= scores.items()


def test_a_refusal_by_the_gate_has_a_state_of_its_own(trained):
    assert stages.promote(overrides=["gate.min_margin_over_shuffled=1"], return_state=True).name == "Refused"
