import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.settings import PAPER_VARIANTS, PRESETS, VARIANTS
from glve_cedt.infra.settings_loading import KEYS, as_overrides, load_settings, read_changes

CLEAN = "seeds: [3, 4]\ntrain:\n  epochs: 7\n  learning_rate: 0.0001\nevaluate:\n  test: false\n"


def from_file(tmp_path, content, **options):
    (tmp_path / "settings.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_settings("tiny", config=tmp_path / "settings.yaml", **options)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("preset", PRESETS)
def test_any_preset_goes_with_any_variant(preset, variant):
    settings = load_settings(preset, variant)
    assert (settings.preset, settings.variant) == (preset, variant)
    assert settings.train.flip == (preset == "paper")


@pytest.mark.parametrize("override", ["train.freeze_extractor=No", "extractor.branches=local"])
def test_the_default_is_guided_unless_the_settings_ask_for_another_extractor(override):
    assert load_settings("tiny").variant == "guided"
    assert load_settings("tiny", overrides=[override]).variant == "glve-cedt"


def test_flags_win_over_set_and_set_over_the_file(tmp_path):
    settings = from_file(tmp_path, CLEAN, overrides=["train.epochs=9", "seeds=5"], seeds="1, 2")
    assert (settings.train.epochs, settings.train.learning_rate, settings.seeds) == (9, 1e-4, (1, 2))


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        CLEAN.upper(),
        "# Our settings\n\n---\nseeds: 3;4\ntrain.epochs: '7'\ntrain.learning-rate: 1e-4\nevaluate.test: No\ngate:\n",
        '{"seeds": [3, 4], "train": {"epochs": 7, "learning_rate": 1e-4}, "evaluate": {"test": false}}',
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, content):
    assert from_file(tmp_path, content) == from_file(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("train:\n  epochs: 1\n  epochs: 2\n", "train.epochs is set twice"),
        ("train:\n  epocs: 1\n", "Did you mean train.epochs?"),
        ("Our settings\ntrain.epochs: 1\n", "line 2"),
        ("train:\n\tepochs: 1\n", "line 2"),
        ("train.epochs = 1", "key: value"),
        ("train:\n  learning_rate: 0,001\n", "given: '0,001'"),
        ("train: &loop\n  epochs: *loop\n", "one value or a list"),
        ("#" * 200_000, "too large"),
    ],
    ids=lambda value: value[:25],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"settings\.yaml.*{re.escape(message)}"):
        from_file(tmp_path, content)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", "Did you mean train.epochs?"),
        ("beams=3", "Did you mean decode.beams?"),
        ("train.epochs", "key=value"),
        ("train.epochs=0", "train.epochs: Input should be greater than 0"),
        ("train.learning_rate=nan", "finite"),
        ("transformer.heads=5", "multiple of heads"),
        ("seeds=1,1", "must differ"),
        ("variant=cedtt", "Did you mean cedt?"),
    ],
)
def test_a_bad_setting_is_refused(override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_settings("tiny", overrides=[override])


@given(st.sampled_from(KEYS), st.text(max_size=12))
def test_any_value_is_a_setting_or_one_message_and_survives_deployment(key, value):
    try:
        settings = load_settings("tiny", overrides=[f"{key}={value}"])
    except InputError:
        return
    assert load_settings("tiny", overrides=as_overrides(read_changes(None, [f"{key}={value}"]))) == settings


def test_the_manual_lists_every_setting():
    manual = (Path(__file__).parents[2] / "docs" / "settings.md").read_text()
    assert [key for key in KEYS if f"`{key}`" not in manual] == []


def test_another_backbone_keeps_its_letter_case_and_takes_its_own_size():
    assert load_settings("cpu", overrides=["reader.backbone=GLVE"]).reader.image_size == 256
    reader = load_settings("cpu", overrides=["reader.backbone=hf:Owner/Name", "reader.tune=none"]).reader
    assert (reader.backbone, reader.image_size, reader.tune) == ("hf:Owner/Name", None, "none")


def test_the_cpu_presets_backbones_give_way_to_a_cnn_that_the_user_names():
    usual = load_settings("cpu").reader
    assert (usual.backbone, usual.tune) == ("efficientnet_b0.ra_in1k", "most")
    for change in ("extractor.weights=resnet18.safetensors", "extractor.backbone=resnet50"):
        reader = load_settings("cpu", overrides=[change]).reader
        assert (reader.backbone, reader.check_backbone, reader.tune) == ("glve", "glve", "last")


@pytest.mark.parametrize("preset", PRESETS)
def test_only_a_reader_crops_by_findings(preset):
    assert load_settings(preset).extractor.crop == "findings"
    without_reader = [load_settings(preset, variant) for variant in PAPER_VARIANTS]
    without_reader.append(load_settings(preset, overrides=["findings.enabled=false"]))
    for settings in without_reader:
        assert (settings.extractor.crop, settings.extractor.min_crop) == ("activation", 0.4)
        assert settings.transformer.max_grid is None and settings.pretrain.weight_decay == 5e-5
    with pytest.raises(InputError, match="needs a reader"):
        load_settings(preset, "glve-cedt", overrides=["extractor.crop=findings"])
    with pytest.raises(InputError, match=r"leave train\.freeze_extractor on"):
        load_settings(preset, "guided", overrides=["train.freeze_extractor=false"])
