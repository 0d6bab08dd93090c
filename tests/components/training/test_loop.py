import itertools
import signal
import threading
import time
from functools import partial

import pytest
import torch
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter

from glve_cedt.components.training import checkpoints
from glve_cedt.components.training.loader import Loader
from glve_cedt.components.training.loop import TrainingLoop, best_epoch
from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.settings import LoopSettings


class Scripted:
    """One weight that falls by the learning rate in each epoch, and validation losses that are set beforehand."""

    name = "Scripted"

    def __init__(self, losses):
        self.trained = torch.nn.Linear(1, 1, bias=False)
        self.trained.weight.data.zero_()
        self.losses = iter(losses)
        self.loader = Loader()

    def batches(self, epoch):
        return [[None]]

    def batch_load(self, examples, epoch):
        return lambda: {"count": torch.tensor(1)}

    def loss(self, batch):
        return self.trained.weight.sum(), batch["count"]

    def validate(self):
        return {"val_loss": next(self.losses)}


@pytest.fixture
def run(context_in, tmp_path):
    def run(job, warm_up=0.0, anneal=False, on_checkpoint=None, **settings):
        context = context_in(tmp_path, on_checkpoint=on_checkpoint)
        recipe = LoopSettings(learning_rate=1, weight_decay=0, **settings)
        return TrainingLoop(job, recipe, 0, warm_up=warm_up, anneal=anneal).fit(context)

    return run


def test_training_stops_early_and_keeps_the_best_epoch(run):
    job = Scripted([5, 3, 4, 3, 1])
    assert len(run(job, patience=2)) == 4
    assert job.trained.weight.item() == pytest.approx(-2)


def test_patience_and_the_best_weights_survive_a_restart(run):
    with pytest.raises(StopIteration):
        run(Scripted([5, 3, 4]), patience=2)
    job = Scripted([4, 1])
    assert len(run(job, patience=2)) == 4
    assert job.trained.weight.item() == pytest.approx(-2)


def test_an_annealed_rate_falls_towards_0(run):
    job = Scripted([4, 3, 2, 1])
    run(job, anneal=True, epochs=4)
    assert job.trained.weight.item() == pytest.approx(-(7 + 5 + 3 + 1) / 8)


def test_the_learning_rate_falls_in_steps(run):
    job = Scripted([5, 4, 3, 2, 1])
    run(job, epochs=5, decay_every=2, decay=0.1)
    assert job.trained.weight.item() == pytest.approx(-2.21)


def test_the_loss_settles_a_tie_in_bleu():
    history = [{"val_bleu_4": bleu, "val_loss": loss} for bleu, loss in [(0.1, 1), (0.2, 3), (0.2, 2)]]
    assert (best_epoch(history, "bleu_4"), best_epoch(history, "loss")) == (3, 1)


def test_a_warm_up_raises_the_rate_from_0(run):
    job = Scripted([4, 3, 2, 1])
    run(job, warm_up=0.5, epochs=4)
    assert job.trained.weight.item() == pytest.approx(-(0.25 + 0.75 + 1 + 1))


def test_training_goes_on_while_a_checkpoint_is_uploaded(run):
    second_epoch, seen = threading.Event(), []

    def losses():
        yield 2
        second_epoch.set()
        yield 1

    run(Scripted(losses()), on_checkpoint=lambda: seen.append(second_epoch.wait(60)), epochs=2)
    assert seen == [True, True]


def test_a_failed_upload_stops_training(run):
    def fail():
        raise ConnectionError

    with pytest.raises(ConnectionError):
        run(Scripted([3, 2, 1]), on_checkpoint=fail, epochs=3)


def test_a_large_checkpoint_is_not_written_after_every_short_epoch(run, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "LARGE", 1)
    run(Scripted([3, 2, 1]), epochs=3)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["epoch-00003"]


def test_a_killed_loader_process_ends_training_with_a_plain_message(run, monkeypatch):
    monkeypatch.setattr("glve_cedt.components.training.loader.WORTH_WORKERS", 1)
    monkeypatch.setattr("glve_cedt.components.training.loader.worker_count", lambda device, size: 1)
    # PyTorch would wait 5 s for the batch before it looks whether the worker is alive.
    monkeypatch.setattr(_MultiProcessingDataLoaderIter._try_get_data, "__defaults__", (0.1,))
    job = Scripted([1])
    first = job.batch_load([None], 0)  # which the training process loads itself
    job.batches = lambda epoch: [[first], [partial(signal.raise_signal, signal.SIGKILL)]]
    job.batch_load = lambda examples, epoch: examples[0]
    with pytest.raises(GlveError, match="process that reads batches died"):
        run(job, epochs=1)


@pytest.mark.parametrize("told_in", ["loading", "validation"])
def test_sigterm_waits_for_a_checkpoint_from_which_training_goes_on(run, tmp_path, told_in):
    class Stopped(Exception):
        pass

    def stop(*_):
        raise Stopped

    def with_three_steps(job):
        job.batches = lambda epoch: [[None]] * 3
        return job

    job, calls = with_three_steps(Scripted([2, 1])), itertools.count(1)
    usual = getattr(job, method := "batch_load" if told_in == "loading" else "validate")

    def told(*arguments):
        if next(calls) == (5 if told_in == "loading" else 2):
            signal.raise_signal(signal.SIGTERM)
            time.sleep(60)
        return usual(*arguments)

    setattr(job, method, told)
    before = signal.signal(signal.SIGTERM, stop)
    try:
        with pytest.raises(Stopped):
            run(job, epochs=2)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert checkpoints.latest_checkpoint(tmp_path / "checkpoints").progress.steps == (1 if told_in == "loading" else 3)
    resumed = with_three_steps(Scripted([1]))
    assert len(run(resumed, epochs=2)) == 2 and resumed.trained.weight.item() == pytest.approx(-6)
