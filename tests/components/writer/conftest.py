import pytest
import torch

from glve_cedt.components.writer.training import train
from glve_cedt.infra.config.loading import load_settings


@pytest.fixture
def train_in(phantom_studies, tmp_path):
    def run(name, *overrides, seed=0, on_epoch=lambda history: None):
        noisy = ["train.epochs=3", "train.decay_every=2", "transformer.dropout=0.1", "text.max_tokens=12"]
        settings = load_settings("tiny", "glve-unpretrained", overrides=[*noisy, *overrides])
        folder = tmp_path / name
        training = train(
            *phantom_studies,
            settings.model,
            settings.train,
            seed=seed,
            pretrained=None,
            synthetic=True,
            device=torch.device("cpu"),
            cache=folder / "cache",
            output=folder / "output",
            checkpoints=folder / "checkpoints",
            on_epoch=on_epoch,
        )
        return training, (folder / "output" / "weights.safetensors").read_bytes()

    return run
