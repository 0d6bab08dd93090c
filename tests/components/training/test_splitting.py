"""No GPU is at hand, so its error is raised for batches above a size."""

import logging

import pytest
import torch

from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.reader.ensemble import build_extractor
from glve_cedt.components.training.loader import Loader
from glve_cedt.components.training.loop import TrainingLoop
from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.settings import LoopSettings
from glve_cedt.infra.settings_loading import load_settings


def limit_to(most, module):
    def check(_, inputs):
        if len(inputs[0]) > most:
            raise torch.OutOfMemoryError

    module.register_forward_pre_hook(check)


class Line:
    """Fits a line. Only the odd examples count, so the pieces of a batch weigh differently."""

    name = "Line"

    def __init__(self, most):
        torch.manual_seed(0)
        self.trained, self.loader = torch.nn.Linear(1, 1), Loader()
        limit_to(most, self.trained)

    def batches(self, epoch):
        return in_batches(epoch.shuffled(range(21)), 7)

    def batch_load(self, examples, epoch):
        return lambda: {"x": torch.tensor(examples).float().unsqueeze(1)}

    def loss(self, batch):
        counts = batch["x"] % 2
        return ((self.trained(batch["x"]) - batch["x"]).square() * counts).sum(), counts.sum()

    def validate(self):
        return {"val_loss": (self.trained.weight - 1).abs().item()}


@pytest.fixture
def fit(context_in, tmp_path):
    def fit(most):
        job, settings = Line(most), LoopSettings(epochs=2, learning_rate=0.1, clip=1e6, precision="float32")
        history = TrainingLoop(job, settings, 0).fit(context_in(tmp_path / str(most)))
        return [job.trained.weight.item(), job.trained.bias.item(), history[-1]["train_loss"]]

    return fit


@pytest.mark.parametrize(("most", "pieces"), [(4, 2), (3, 4), (1, 8)])
def test_a_split_batch_trains_as_a_whole_one(fit, caplog, most, pieces):
    caplog.set_level(logging.INFO)
    assert fit(most) == pytest.approx(fit(7), rel=1e-5)
    assert [line for line in caplog.messages if "split" in line][-1].endswith(f"split in {pieces}")


def test_if_not_even_one_example_fits_the_message_says_so(fit):
    with pytest.raises(GlveError, match="even for one example"):
        fit(0)


@torch.no_grad()
def test_validation_and_feature_extraction_split_their_batches_too():
    glve, images = build_extractor(load_settings("tiny", "glve-cedt").extractor).network, torch.rand(9, 1, 64, 64)
    whole = glve(images)
    for backbone in glve.backbones:
        limit_to(2, backbone)
    torch.testing.assert_close(glve(images).grids, whole.grids)
