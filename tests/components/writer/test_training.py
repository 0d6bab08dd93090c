import json
import subprocess
import sys

import pytest

from glve_cedt.components.training import checkpoints, loader
from glve_cedt.components.writer.features import Features
from glve_cedt.components.writer.model import Writer
from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.storage.workspace import Workspace


class Stopped(Exception):
    pass


def stop_after(epoch):
    def on_epoch(history):
        if len(history) == epoch:
            raise Stopped

    return on_epoch


def test_the_seed_decides_the_weights(train_in):
    short = "train.epochs=1"
    assert train_in("first", short)[1] == train_in("again", short)[1] != train_in("other", short, seed=1)[1]


@pytest.mark.parametrize("frozen", [False, True])
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(train_in, frozen):
    setting = f"train.freeze_extractor={frozen}", f"train.standardise_features={frozen}"
    with pytest.raises(Stopped):
        train_in("broken", *setting, on_epoch=stop_after(1))
    epochs = []
    _, weights = train_in("broken", *setting, on_epoch=lambda history: epochs.append(len(history)))
    assert epochs == [2, 3]
    assert weights == train_in("unbroken", *setting)[1]


@pytest.mark.parametrize("frozen", [False, True])
def test_so_does_one_that_is_resumed_within_an_epoch_and_read_by_workers(train_in, frozen, tmp_path, monkeypatch):
    setting = f"train.freeze_extractor={frozen}", "train.batch_size=8", "train.flip=true", "train.epochs=2"
    unbroken, weights = train_in("unbroken", *setting)
    monkeypatch.setattr(checkpoints, "MOST_SECONDS_APART", 0)
    monkeypatch.setattr(loader, "WORTH_WORKERS", 1)
    stop = tmp_path / "broken/checkpoints/epoch-00001-00000002"

    def stop_in_the_second_epoch():
        if stop.exists():
            raise Stopped

    with pytest.raises(Stopped):
        train_in("broken", *setting, on_checkpoint=stop_in_the_second_epoch)
    assert max(stop.parent.iterdir()) == stop
    resumed, same = train_in("broken", *setting)
    assert same == weights
    assert resumed.history[-1]["train_loss"] == unbroken.history[-1]["train_loss"]


def test_a_checkpoint_of_format_1_is_resumed(train_in, tmp_path):
    with pytest.raises(Stopped):
        train_in("old", on_epoch=stop_after(1))
    path = tmp_path / "old/checkpoints/epoch-00001/state.json"
    state = json.loads(path.read_text())
    history = [{name: state["history"][0][name] for name in ("train_loss", "val_loss", "val_bleu_4", "seconds")}]
    path.write_text(json.dumps({"format_version": 1, "history": history, "sha256": state["sha256"]}))
    training, weights = train_in("old")
    assert training.history[:1] == history and weights == train_in("unbroken")[1]


def test_a_cut_off_checkpoint_costs_one_epoch(train_in, tmp_path):
    _, unbroken = train_in("run")
    assert [path.name for path in sorted((tmp_path / "run/checkpoints").iterdir())] == ["epoch-00002", "epoch-00003"]
    last = tmp_path / "run/checkpoints/epoch-00003/optimiser.safetensors"
    last.write_bytes(last.read_bytes()[:1000])
    epochs = []
    assert train_in("run", on_epoch=lambda history: epochs.append(len(history)))[1] == unbroken
    assert epochs == [3]


def test_a_checkpoint_of_a_later_release_is_refused_and_kept(train_in, tmp_path):
    train_in("run", "train.epochs=1")
    state = tmp_path / "run/checkpoints/epoch-00001/state.json"
    state.write_text(json.dumps({"format_version": 3}))
    with pytest.raises(InputError, match="later release"):
        train_in("run", "train.epochs=1")
    assert state.exists()


def test_a_loss_that_is_not_a_number_stops_training_with_advice(train_in):
    with pytest.raises(GlveError, match=r"loss became (nan|inf) in epoch 1.*lower learning_rate"):
        train_in("run", "train.learning_rate=1e30")


def test_a_saved_model_standardises_by_the_views_that_its_training_studies_have(train_in, phantom_studies, tmp_path):
    train_in("run", "train.freeze_extractor=true", "train.standardise_features=true", "train.epochs=1")
    model = Writer.load(tmp_path / "run/output")
    training = [study for study in phantom_studies if study.split == "train"]
    [(features, mask)] = Features(model, training, Workspace(tmp_path / "run/workspace"), None).of(training, "")
    assert not mask.all()
    cells = model.transformer.standardise(features)[mask]
    assert cells.mean(dim=0).abs().max() < 1e-3
    assert 0.8 < cells.std(dim=0).max() < 1


def test_training_imports_no_pipeline_library():
    script = (
        "import sys, glve_cedt.components.writer.training, glve_cedt.components.writer.pretraining;"
        "print([name for name in ('prefect', 'mlflow', 'great_expectations', 'boto3') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
