"""Models of commit a306606, whose readers have CNNs of their own, answer as they did, and can be built on.

`write_workspace.py` says what the archive holds: the workspace `workspace`, and the folder `exported`.
"""

import json

import pytest
import torch
from fixtures.released import assert_holds, unpack

from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.reader.ensemble import LocalSpec
from glve_cedt.components.reader.training.starting_point import of_stored_glve
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.tasks.pretraining import extractor_recipe
from glve_cedt.infra.config.loading import load_settings
from glve_cedt.infra.steps.context import Artifact

ROUNDING = 2e-4  # probabilities have four decimals, and the last may differ between machines


@pytest.fixture(autouse=True)
def recorded(tmp_path, monkeypatch):
    """The release's answers. Its archive is in the current folder."""
    monkeypatch.chdir(tmp_path)
    return unpack("a306606", tmp_path)


def test_its_models_give_the_same_probabilities_states_crops_and_findings(recorded, glve_here, tmp_path):
    assert len(recorded) == 4
    for name, entry in recorded.items():
        done = glve_here(*entry["command"].split(), "--json", home=tmp_path / entry["home"])
        expected = [
            {key: then[key] for key in ("id", "assessment", "views", "findings")}
            | {"sections": {"findings": then["sections"]["findings"]}}
            for then in entry["output"]
        ]
        assert_holds(json.loads(done.stdout), expected, name, ROUNDING)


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
