"""A model that other code would make answer otherwise is refused."""

import shutil
from dataclasses import replace

import pytest
import torch

import glve_cedt
from glve_cedt.components.inference import stored_model, study_images
from glve_cedt.components.inference.probe import CROP_RULE, Probe, _crops
from glve_cedt.components.inference.stored_model import StoredModel
from glve_cedt.components.reader.ensemble import build_extractor
from glve_cedt.components.release.packaging import register_model
from glve_cedt.components.release.seen import Seen
from glve_cedt.components.writer import model as writer
from glve_cedt.infra.settings_loading import load_settings
from glve_cedt.infra.steps.folder import Artifact
from glve_cedt.models import cedt, glve

CHANGES = {  # by the part that is blamed: a module, one of its functions, and what becomes of that function's result
    "global branch": (study_images, "to_square", lambda square: square[:, ::-1].copy()),
    "crop rule": (glve, "centred_boxes", lambda boxes: boxes * 0.99),
    "crop": (glve, "finding_heat", lambda heat: heat**2),
    "local branch": (glve, "crop", lambda images: images.flip(-1)),
    "transformer": (cedt, "sinusoids", lambda positions: positions / 2),
    "decoding": (writer, "beam_search", lambda tokens: [report[1:] for report in tokens]),
}


@pytest.mark.parametrize("part", CHANGES)
def test_a_change_of_code_is_noticed_and_named(small_model, monkeypatch, part):
    module, name, change = CHANGES[part]
    function = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments, **named: change(function(*arguments, **named)))
    with pytest.raises(glve_cedt.InputError, match=f"its {part} gives other results") as refusal:
        glve_cedt.load(small_model.exported)
    assert f"mlflow.pyfunc.load_model({str(small_model.exported)!r})" in str(refusal.value)


def test_rounding_as_on_another_device_is_no_change(small_model, monkeypatch):
    whole = stored_model.whole
    monkeypatch.setattr(stored_model, "whole", lambda *arguments: whole(*arguments) * (1 + 1e-5))
    assert glve_cedt.load(small_model.exported).synthetic


def test_one_study_may_tip_but_no_answer_of_the_crop_rule():
    stored = Probe({CROP_RULE: [[0.2], [0.4]], "decoding": [[97], [98]]})
    assert stored.first_difference(Probe(stored.outputs | {"decoding": [[97], [99]]})) is None
    assert stored.first_difference(Probe(stored.outputs | {CROP_RULE: [[0.2], [0.41]]})) == CROP_RULE


@pytest.mark.parametrize("cells", [2, 7])
@pytest.mark.parametrize(
    "change",
    [
        lambda boxes, heat, tau, least: boxes(heat, tau - 0.1, least),
        lambda boxes, heat, tau, least: boxes(heat, tau, least + 0.2),
        lambda boxes, heat, tau, least: boxes(heat.mT, tau, least),
    ],
)
def test_a_small_change_of_the_papers_rule_shows(monkeypatch, change, cells):
    extractor, cpu = build_extractor(load_settings("tiny", "glve-cedt").extractor), torch.device("cpu")
    before, hot_boxes = _crops(extractor, cells, cpu), glve.hot_boxes
    monkeypatch.setattr(glve, "hot_boxes", lambda *arguments: change(hot_boxes, *arguments))
    assert not torch.allclose(before, _crops(extractor, cells, cpu), atol=0.01)


def test_the_probe_is_no_part_of_a_models_identity(small_model, tmp_path):
    bare = shutil.copytree(
        small_model.exported, tmp_path / "bare", ignore=shutil.ignore_patterns("probe.*", "checksums.*")
    )
    identities = {StoredModel(folder, "cpu").checksums.fingerprint for folder in (bare, small_model.exported)}
    assert len(identities) == 1


def test_the_same_weights_are_a_new_version_where_other_code_decodes_them(
    small_model, workspace, registry_of, monkeypatch
):
    registry, stored = registry_of(workspace), StoredModel(small_model.exported, "cpu")
    model = Artifact(stored.folder, stored.checksums.fingerprint)

    def number_with(code):
        with registry.tracker.run(registry.tracker.experiment("tests"), code, code, {}) as run:
            return register_model(
                registry, "glve-cedt", run, model, replace(small_model.lineage, code=code), Seen()
            ).number

    assert (number_with("first"), number_with("refactored")) == (1, 1)
    monkeypatch.setattr(writer, "beam_search", lambda _, features, *__, **___: [[]] * len(features))
    assert (number_with("searching"), number_with("searching")) == (2, 2) and glve_cedt.load(2)
