import json
from pathlib import Path

import pytest
from fixtures.pipeline import with_settings

from glve_cedt.components.data.datasets.demo import write_demo_data
from glve_cedt.flows import stages
from glve_cedt.flows.retrain import retrain
from glve_cedt.infra.errors import InputError

pytestmark = pytest.mark.usefixtures("prefect")


def test_without_sources_it_fails_and_never_trains_on_the_demo(workspace):
    with pytest.raises(InputError, match="no sources"):
        retrain()
    assert not workspace.demo.exists()


def test_new_studies_are_reported_and_trained_on_and_bad_ones_leave_the_champion(
    job, workspace, registry_of, all_runs, tmp_path
):
    iu_xray, _ = write_demo_data(tmp_path / "data", studies=40, labelled=0, seed=0)
    beyond_reach = "gate.min_margin_over_shuffled=1"
    parameters = with_settings(job, beyond_reach, iu_xray=str(iu_xray))
    assert retrain(**parameters, return_state=True).name == "Refused"
    stages.promote(force=True, reason="There has to be a champion.")
    assert retrain(**parameters, return_state=True).name == "Skipped"

    write_demo_data(tmp_path / "data", studies=48, labelled=0, seed=0)
    decision = retrain(**parameters | {"chestxray14": None})
    assert (decision.version, decision.champion) == ("glve-cedt-demo/2", "glve-cedt-demo/1")
    registry = registry_of(workspace)
    assert registry.version("glve-cedt-demo", 2).tags["extractor"] == "glve-extractor-demo/1"
    latest = next(run for run in all_runs(registry) if run.data.tags.get("flow") == "retrain")
    changes = Path(registry.client.download_artifacts(latest.info.run_id, "changes.json", str(tmp_path)))
    assert json.loads(changes.read_text())["added"] == [f"CXR{number}" for number in range(41, 49)]

    before = registry.aliases("glve-cedt-demo")
    for image in sorted(iu_xray.rglob("*.png"))[:50]:
        image.write_bytes(b"corrupt")
    with pytest.raises(InputError, match="failed validation"):
        retrain(**parameters)
    assert registry.aliases("glve-cedt-demo") == before
