import pytest
from fixtures.pipeline import steps

from glve_cedt.flows import stages
from glve_cedt.flows.evaluate import evaluate
from glve_cedt.flows.train import train_glve_cedt
from glve_cedt.infra.steps.pruning import prune

pytestmark = pytest.mark.usefixtures("prefect")


def test_each_stage_is_a_flow_of_its_own(job, workspace):
    given = job.parameters
    manifests = stages.ingest(given["iu_xray"], given["chestxray14"])
    assert [manifest.rows for manifest in manifests] == [48, 40]
    assert stages.pretrain_glve(given["chestxray14"], preset="tiny", overrides=given["overrides"]).endswith("-demo/1")
    pretrained = steps(workspace, "pretrain")
    trained = train_glve_cedt(**given)
    assert steps(workspace, "pretrain") == pretrained
    prune(workspace, 0, None, dry_run=False)
    assert evaluate(overrides=given["overrides"]).metrics.items() >= trained.best.evaluations["test"].metrics.items()
    assert stages.promote(overrides=["gate.min_margin_over_shuffled=1"], return_state=True).name == "Refused"
