import json
from pathlib import Path

import numpy as np
import pytest
import torch

import glve_cedt
from glve_cedt.components.data.datasets.demo import draw_phantom
from glve_cedt.components.reader.ensemble import build_extractor
from glve_cedt.components.reader.starting_point import load_starting_weights
from glve_cedt.components.text.tokeniser import Vocabulary
from glve_cedt.components.writer.model import Writer
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.settings import PAPER_VARIANTS
from glve_cedt.infra.settings_loading import load_settings
from glve_cedt.infra.storage.tensors import write_tensors
from glve_cedt.models.glve import join_views

R2GEN_PARAMETERS = 78_473_529


def build(preset, variant, *overrides, words=20):
    torch.manual_seed(0)
    settings = load_settings(preset, variant, overrides=["extractor.weights=random", *overrides])
    return Writer.build(settings.model, Vocabulary([f"w{index}" for index in range(words)]))


def loss_of(model, present):
    size, present = model.settings.extractor.image_size, torch.tensor(present)
    features = model.layout.sequence(model.extractor.network(torch.rand(int(present.sum()), 1, size, size)).grids)
    tokens = torch.randint(4, len(model.vocabulary), (len(present), 8))
    logits = model.transformer(*join_views(features, present), tokens[:, :-1])
    return torch.nn.functional.cross_entropy(logits.transpose(1, 2), tokens[:, 1:])


@pytest.mark.parametrize("variant", PAPER_VARIANTS)
def test_every_part_of_a_variant_learns(variant):
    model = build("tiny", variant)
    loss = loss_of(model, [[True, True], [True, False]])
    loss.backward()
    assert loss.isfinite()
    parameters = dict(model.network.named_parameters())
    idle = {name for name, value in parameters.items() if value.grad is None or not value.grad.any()}
    idle = {name for name in idle if not name.endswith("key.bias")}  # softmax can't see a shift of all keys
    assert idle == {name for name in parameters if variant == "love" and "global_branch" in name}
    assert any("local_branch" in name for name in parameters) == (variant not in ("r2gen", "cedt", "gove"))
    assert (model.transformer.level_weights() is not None) == (variant in ("cedt", "glve-cedt"))


def test_r2gen_at_paper_size_has_its_published_parameter_count():
    with torch.device("meta"):
        model = build("paper", "r2gen", words=757)
    assert sum(value.numel() for value in model.network.parameters()) == pytest.approx(R2GEN_PARAMETERS, rel=0.01)


def test_one_paper_training_step_runs_on_random_weights():
    model = build("paper", "glve-cedt")
    first_layers = [backbone.network.conv1.weight for backbone in model.extractor.network.backbones]
    before = [weight.clone() for weight in first_layers]
    loss_of(model, [[True, False]]).backward()
    torch.optim.Adam(first_layers, amsgrad=True).step()
    assert all(new.isfinite().all() and not new.equal(old) for new, old in zip(first_layers, before, strict=True))


@pytest.mark.parametrize(
    "choice",
    [
        "extractor.shared=true",
        "extractor.concatenate=channels",
        "extractor.scale_heat_map=false",
        "transformer.max_grid=2",
        "transformer.share_level_attention=true",
        "transformer.level_weights=0.2,0.3,0.5",
    ],
)
def test_a_model_comes_back_whole_with_each_open_choice(choice, tmp_path):
    model = build("tiny", "glve-cedt", choice)
    model.save(tmp_path / "model")
    losses = []
    for one in (model, Writer.load(tmp_path / "model")):
        torch.manual_seed(1)
        losses.append(loss_of(one, [[True, True]]).item())
    assert losses[0] == losses[1]


def test_a_model_of_format_1_writes_what_it_wrote_then():
    model = glve_cedt.load(Path(__file__).parents[2] / "compatibility" / "model-format-1")
    image = draw_phantom(np.random.default_rng(0), (), "frontal", 128)
    assert model.report(image) == "Clear clear clear clear clear no clear clear."


def test_a_damaged_or_later_model_is_named(tmp_path):
    build("tiny", "r2gen").save(tmp_path / "model")
    (tmp_path / "model/weights.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match=r"weights\.safetensors is damaged"):
        Writer.load(tmp_path / "model")
    (tmp_path / "model/model.json").write_text(json.dumps({"format_version": 6}))
    with pytest.raises(InputError, match="later release"):
        Writer.load(tmp_path / "model")


def test_both_cnns_start_from_a_weights_file_that_fits(tmp_path):
    weights = build("tiny", "r2gen").extractor.network.backbones[0].network.state_dict()
    write_tensors(tmp_path / "cnn.safetensors", weights)
    settings = load_settings("tiny", overrides=[f"extractor.weights={tmp_path / 'cnn.safetensors'}"]).extractor
    backbones = build_extractor(settings).network.backbones
    load_starting_weights(backbones, settings)
    assert [backbone.network.layer1[0].weight.equal(weights["layer1.0.weight"]) for backbone in backbones] == [True] * 2
    write_tensors(tmp_path / "cnn.safetensors", {"other": torch.zeros(1)})
    with pytest.raises(InputError, match="doesn't hold the weights"):
        load_starting_weights(backbones, settings)
