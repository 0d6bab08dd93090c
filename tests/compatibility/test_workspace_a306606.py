"""The workspace, prediction log and export of commit a306606 open whole. Its models answer as they did.

`write_workspace.py` says what the archive holds: the workspace `workspace`, and the folder `exported`.
"""

import json

import pyarrow.parquet as pq
import pytest
import torch
from fixtures.released import assert_holds, unpack

from glve_cedt.components.data.manifest import read_manifest, read_studies
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.reader.ensemble import LocalSpec
from glve_cedt.components.reader.starting_point import of_stored_glve
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.tasks.pretraining import extractor_recipe
from glve_cedt.infra.settings_loading import load_settings
from glve_cedt.infra.steps.folder import Artifact

ROUNDING = 2e-4  # probabilities have four decimals, and the last may differ between machines


@pytest.fixture(autouse=True)
def recorded(tmp_path, monkeypatch):
    """The release's answers. Its archive is in the current folder."""
    monkeypatch.chdir(tmp_path)
    return unpack("a306606", tmp_path)


def test_its_models_give_the_same_probabilities_states_crops_and_findings(recorded, answer):
    assert len(recorded) == 4
    for name, entry in recorded.items():
        expected = [
            {key: then[key] for key in ("id", "assessment", "views", "findings")}
            | {"sections": {"findings": then["sections"]["findings"]}}
            for then in entry["output"]
        ]
        assert_holds(answer(entry["command"], entry["home"]), expected, name, ROUNDING)


def test_its_versions_keep_their_aliases_scores_and_decisions(answer):
    versions = {alias: version for version in answer("models") for alias in version["aliases"]}
    champion, candidate = versions["champion"], versions["candidate"]
    assert (champion["version"], candidate["version"]) == (1, 2)
    assert [decision["outcome"] for decision in champion["decisions"]] == ["forced"]
    assert champion["test"]["bleu_4"] > 0 and champion["lineage"] and candidate["reader"]["test"]


def test_its_manifests_hold_all_their_studies(tmp_path):
    paths = sorted(path for path in tmp_path.glob("workspace/manifests/*") if "excluded" not in path.name)
    assert [len(read_studies(read_manifest(path))) for path in paths] == [60, 100]


def test_its_log_is_reviewed_and_its_studies_are_not_logged_again(answer, up, prefect, tmp_path):
    [stored] = tmp_path.glob("workspace/predictions/*/*.parquet")
    assert answer("monitor", env=up.env)["n"] == pq.read_metadata(stored).num_rows == 8
    answer("predict --studies=studies.csv --log")
    assert list(tmp_path.glob("workspace/predictions/*/*.parquet")) == [stored]


def test_its_export_is_imported_with_all_that_it_has_seen(answer, tmp_path):
    imported = answer("import exported", home="empty")
    answer(f"export again --model={imported['model_version']}", home="empty")
    then, now = (json.loads((tmp_path / folder / "seen.json").read_text()) for folder in ("exported", "again"))
    assert {group["role"]: group["files"] for group in now["groups"] if group["files"]} == then["checksums"]


def test_its_reader_is_a_warm_start_for_both_branches(tmp_path):
    parent, settings = Predictor(tmp_path / "exported").model.reader, load_settings("tiny")
    start = of_stored_glve(Artifact(parent.folder, ""), None, settings.extractor)
    member = start.member(parent.description.findings, LocalSpec.of_reader(settings)).network
    [source] = parent.ensemble.network.branches
    assert len(member.branches) == 2
    for branch in member.branches:
        assert all(map(torch.equal, branch.backbones[0].parameters(), source.backbones[0].parameters()))
        assert torch.equal(branch.heads[0].scores, source.heads[0].scores)


def test_its_extractor_is_still_found_for_the_papers_model(tmp_path, monkeypatch):
    monkeypatch.setenv("GLVE_HOME", str(tmp_path / "workspace"))
    session = Session(load_settings("tiny", "glve-cedt", overrides=["pretrain.epochs=2"]))
    assert len(session.registry.versions("glve-extractor-demo", recipe=extractor_recipe(session))) == 1
