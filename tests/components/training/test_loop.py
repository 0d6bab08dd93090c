import pytest
import torch

from glve_cedt.components.training.loop import best_epoch, fit
from glve_cedt.infra.config.settings import LoopSettings


class Scripted:
    """One weight that falls by the learning rate in each epoch, and validation losses that are set beforehand."""

    name = "Scripted"

    def __init__(self, losses):
        self.trained = torch.nn.Linear(1, 1, bias=False)
        self.trained.weight.data.zero_()
        self.losses = iter(losses)

    def batches(self, random, epoch):
        return [None]

    def loss(self, batch):
        return self.trained.weight.sum()

    def validate(self):
        return {"val_loss": next(self.losses)}


def run(job, folder, on_epoch=lambda history: None, **settings):
    return fit(job, LoopSettings(learning_rate=1, weight_decay=0, **settings), 0, "loss", folder, on_epoch)


def test_training_stops_early_and_keeps_the_best_epoch(tmp_path):
    job = Scripted([5, 3, 4, 3, 1])
    assert len(run(job, tmp_path, patience=2)) == 4
    assert job.trained.weight.item() == pytest.approx(-2)


def test_patience_and_the_best_weights_survive_a_restart(tmp_path):
    with pytest.raises(StopIteration):
        run(Scripted([5, 3, 4]), tmp_path, patience=2)
    job = Scripted([4, 1])
    assert len(run(job, tmp_path, patience=2)) == 4
    assert job.trained.weight.item() == pytest.approx(-2)


def test_an_annealed_rate_falls_towards_0(tmp_path):
    job = Scripted([4, 3, 2, 1])
    fit(job, LoopSettings(epochs=4, learning_rate=1, weight_decay=0), 0, "loss", tmp_path, print, anneal=True)
    assert job.trained.weight.item() == pytest.approx(-(7 + 5 + 3 + 1) / 8)


def test_the_learning_rate_falls_in_steps(tmp_path):
    job = Scripted([5, 4, 3, 2, 1])
    run(job, tmp_path, epochs=5, decay_every=2, decay=0.1)
    assert job.trained.weight.item() == pytest.approx(-2.21)


def test_the_loss_settles_a_tie_in_bleu():
    history = [{"val_bleu_4": bleu, "val_loss": loss} for bleu, loss in [(0.1, 1), (0.2, 3), (0.2, 2)]]
    assert (best_epoch(history, "bleu_4"), best_epoch(history, "loss")) == (3, 1)
