import pytest
import torch

from glve_cedt.components.data.demo import write_demo_data
from glve_cedt.components.data.ingest import ingest
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.data.pixels import cache_pixels
from glve_cedt.components.training.report_training import train
from glve_cedt.infra.config.loading import load_settings
from glve_cedt.infra.storage.workspace import Workspace


@pytest.fixture(scope="package")
def phantom_studies(tmp_path_factory):
    root = tmp_path_factory.mktemp("phantoms")
    workspace = Workspace(root / "workspace")
    studies = read_studies(ingest("iu-xray", str(write_demo_data(root, 40, 0, seed=0)[0]), workspace))
    return studies, cache_pixels([image for study in studies for image in study.images], 68, workspace)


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
