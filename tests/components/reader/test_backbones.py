"""Small networks of each family, saved as their libraries save them, from a folder to a stored reader."""

import json
import shutil

import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file

from glve_cedt.components.data.datasets.demo import PHANTOM_FINDINGS
from glve_cedt.components.reader.building import join_members
from glve_cedt.components.reader.ensemble import Ensemble, LocalSpec, Outputs
from glve_cedt.components.reader.fine_tuning import MemberDesign, fine_tune
from glve_cedt.components.reader.reading import read
from glve_cedt.components.reader.starting_point import starting_point
from glve_cedt.components.reader.targets import left_out_by
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.settings_loading import load_settings
from glve_cedt.infra.steps.folder import Artifact

MEAN, STD = [0.53] * 3, [0.26] * 3
LAYERS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 56, "patch_size": 14}
TRANSFORMERS = {
    "dinov2": LAYERS,
    "dinov2_with_registers": LAYERS,
    "vit": LAYERS | {"intermediate_size": 16},
    "vit_mae": LAYERS | {"intermediate_size": 16},
    "siglip": {"vision_config": LAYERS | {"intermediate_size": 16}, "text_config": LAYERS | {"intermediate_size": 16}},
    "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_type": "basic"},
}
TIMM = {
    "test_resnet": {},
    "test_convnext": {},
    "test_efficientnet": {},
    "test_vit": {"depth": 2},
    "swin_tiny_patch4_window7_224": {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1]},
}


def saved(family, folder):
    folder.mkdir()
    if family in TIMM:
        model = timm.create_model(family, **TIMM[family])
        published = model.pretrained_cfg | {"mean": MEAN, "std": STD}
        config = {"architecture": family, "model_args": TIMM[family], "pretrained_cfg": published}
        (folder / "config.json").write_text(json.dumps(config))
        save_file(model.state_dict(), folder / "model.safetensors")
    else:
        config = transformers.AutoConfig.for_model(family, **TRANSFORMERS[family])
        transformers.AutoModel.from_config(config).save_pretrained(folder)
        processor = {
            "image_mean": MEAN,
            "image_std": STD,
            "do_center_crop": True,
            "crop_size": {"height": 56, "width": 56},
        }
        (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def start_of(backbone, *overrides):
    settings = load_settings(
        "tiny", overrides=[f"reader.backbone={backbone}", "finetune.epochs=1", "finetune.batch_size=8", *overrides]
    )
    return starting_point(settings.reader, settings.extractor), settings


@pytest.mark.parametrize(
    ("family", "tune"),
    [
        *((family, "all") for family in (*TRANSFORMERS, *TIMM)),
        ("test_efficientnet", "most"),
        ("dinov2", "Last"),
        ("dinov2", "None"),
    ],
)
def test_a_stored_reader_needs_nothing_of_the_backbones_folder(family, tune, phantom_studies, context_in, tmp_path):
    start, settings = start_of(
        saved(family, tmp_path / "My Backbone"), f"reader.tune={tune}", "reader.image_size=96", "reader.local_scale=0.7"
    )
    studies, before = phantom_studies[:24], start.load().state_dict()
    member, joined = context_in(tmp_path / "member"), context_in(tmp_path / "joined")
    design = MemberDesign(start, LocalSpec.of_reader(settings), settings.reader.tune)
    fine_tune(studies, PHANTOM_FINDINGS, design, settings.finetune, member=0, members=2, context=member)
    join_members([Artifact(member.output, "")] * 2, start, context=joined)
    shutil.rmtree(tmp_path / "My Backbone")

    ensemble = Ensemble.load(joined.output)
    reading = context_in(tmp_path / "read")
    read(Artifact(joined.output, ""), left_out_by(studies, 2)[0], context=reading)
    outputs = Outputs.load(reading.output)
    assert outputs.mean_logits == pytest.approx(Outputs.load(member.output).mean_logits, abs=2e-3)
    assert outputs.mean_logits[:, 0].std(axis=0).min() > 0
    backbone = ensemble.network.backbones[0]
    assert backbone.mean.flatten().tolist() == pytest.approx(MEAN) and ensemble.spec.backbone.name == "My Backbone"
    changed = [not torch.equal(value, before[name]) for name, value in backbone.named_parameters()]
    assert (any(changed[:3]), any(changed)) == (tune == "all", tune != "None")
    assert len(ensemble.network.backbones) == (1 if tune == "None" else 4)


@pytest.mark.parametrize("family", ["vit", "siglip", "test_convnext"])
def test_each_tuned_parameter_gets_a_gradient_as_several_devices_need(family, tmp_path):
    start, _ = start_of(saved(family, tmp_path / "backbone"))
    backbone, size = start.load(), start.spec.image_size
    backbone.tune("all", size)
    backbone(torch.rand(2, 1, size, size)).sum().backward()
    assert {parameter.grad is not None for parameter in backbone.parameters() if parameter.requires_grad} == {True}


def test_a_masked_autoencoder_sees_the_whole_image(tmp_path):
    backbone, image = start_of(saved("vit_mae", tmp_path / "backbone"))[0].load().eval(), torch.rand(1, 1, 56, 56)
    assert backbone.grid_shape(56)[0] == 16 and torch.equal(backbone(image), backbone(image))


def test_the_processor_may_be_stored_as_transformers_5_does(tmp_path):
    folder = saved("vit", tmp_path / "backbone")
    processor = json.loads((folder / "preprocessor_config.json").read_text())
    (folder / "preprocessor_config.json").unlink()
    (folder / "processor_config.json").write_text(json.dumps({"image_processor": processor}))
    assert start_of(folder)[0].load().mean.flatten().tolist() == pytest.approx(MEAN)


def test_it_takes_the_size_that_it_was_published_with(tmp_path):
    assert start_of(saved("dinov2", tmp_path / "backbone"))[0].spec.image_size == 56


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "pickle"),
        (lambda folder: (folder / "preprocessor_config.json").unlink(), "how its images are normalised"),
        (lambda folder: (folder / "config.json").write_text('{"model_type": "nothing"}'), "can't read an image"),
        (lambda folder: (folder / "model.safetensors").write_text("cut"), "can't read an image"),
        (lambda folder: save_file({"other": torch.ones(1)}, folder / "model.safetensors"), "lacks the weights"),
    ],
)
def test_a_folder_that_wont_do_is_refused_with_the_cause(change, cause, tmp_path):
    change(saved("dinov2", tmp_path / "backbone"))
    with pytest.raises(InputError, match=cause):
        start_of(tmp_path / "backbone")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("resnet19", "neither a folder nor a model of timm"),
        ("resnet18.nothing", "no pretrained weights"),
        ("microsoft/rad-dino", "Did you mean hf:microsoft/rad-dino"),
        ("hf:not a name", "Hugging Face has no model"),
    ],
)
def test_so_is_a_wrong_name(name, cause):
    with pytest.raises(InputError, match=cause):
        start_of(name)
