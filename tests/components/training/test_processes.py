"""`train.devices`, with two CPU processes."""

import logging
import os
import re
import signal
from functools import partial, wraps

import pytest
import torch
from fixtures.steady_reader import SteadyFineTuning
from torch.multiprocessing.spawn import start_processes

from glve_cedt.components.data.datasets.demo import PHANTOM_FINDINGS
from glve_cedt.components.reader.ensemble import LocalSpec
from glve_cedt.components.reader.fine_tuning import MemberDesign
from glve_cedt.components.reader.starting_point import of_cnn
from glve_cedt.components.training.loop import TrainingLoop
from glve_cedt.components.writer.model import Writer
from glve_cedt.components.writer.training import read_corpus, train
from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.settings_loading import load_settings

pytestmark = pytest.mark.server

WITHOUT_NOISE = ["transformer.feature_dropout=0", "train.freeze_extractor=true", "train.batch_size=9"]


@pytest.fixture
def train_on(phantom_studies, context_in, tmp_path):
    """28 studies in batches of 9, so that the shares are unequal, and one process has none of the last batch."""
    training = [study for study in phantom_studies if study.split == "train"]
    studies = [*(training * 2)[:28], *(study for study in phantom_studies if study.split == "val")]

    def run(name, devices, *overrides, **options):
        settings = load_settings("tiny", "glve-unpretrained", overrides=["train.epochs=2", *overrides])
        context = context_in(tmp_path / name, devices=devices, **options)
        given = studies, read_corpus(studies, 1, is_grounded=False), None, (), ()
        result = train(*given, settings.model, settings.train, seed=0, synthetic=True, context=context)
        return result.history, Writer.load(context.output).network.state_dict()

    return run


def assert_alike(result, reference, within):
    """Adam turns rounding into a full step where a gradient is 0, as an attention key's bias has. So not all agree."""
    (history, weights), (expected_history, expected) = result, reference
    for name in ("train_loss", "val_loss"):
        assert [row[name] for row in history] == pytest.approx([row[name] for row in expected_history], rel=within)
    gaps = torch.cat([(weights[name] - expected[name]).abs().flatten() for name in expected])
    assert gaps.float().quantile(0.99) < within


def test_two_processes_train_the_reader_that_one_does(phantom_studies, context_in, tmp_path):
    settings = load_settings("tiny", overrides=["finetune.epochs=2", "finetune.batch_size=9"])

    def fine_tune(devices):
        context = context_in(tmp_path / str(devices), devices=devices)
        torch.manual_seed(0)
        design = MemberDesign(of_cnn(settings.extractor), LocalSpec.of_reader(settings), "all")
        job = SteadyFineTuning("Reader", design, phantom_studies, PHANTOM_FINDINGS, settings.finetune, context)
        return TrainingLoop(job, settings.finetune, 0, anneal=True).fit(context), job.trained.state_dict()

    assert_alike(fine_tune(2), fine_tune(1), within=1e-4)


def test_two_processes_train_the_writer_log_once_and_resume_after_a_kill(train_on, forked, caplog, monkeypatch):
    quick_start = partial(start_processes, start_method=forked.CONTEXT.get_start_method())
    monkeypatch.setattr("glve_cedt.components.training.loop.start_processes", wraps(start_processes)(quick_start))
    caplog.set_level(logging.INFO)
    processes = []

    def kill_the_second(history):
        if len(history) == 1:
            processes.extend(map(int, re.search(r"processes (\d+), (\d+)", caplog.text).groups()))
            os.kill(processes[1], signal.SIGKILL)

    longer = (*WITHOUT_NOISE, "train.epochs=6")
    with pytest.raises(GlveError, match=r"process ended early.*goes on from the last checkpoint"):
        train_on("broken", 2, *longer, on_epoch=kill_the_second)
    with pytest.raises(ProcessLookupError):
        os.kill(processes[0], 0)
    caplog.clear()
    epochs = []
    resumed = train_on("broken", 2, *longer, on_epoch=lambda history: epochs.append(len(history)))
    [finished] = map(int, re.findall(r"resuming after epoch (\d)", caplog.text))
    assert list(map(int, re.findall(r"epoch (\d) of 6", caplog.text))) == epochs == list(range(finished + 1, 7))
    assert_alike(resumed, train_on("unbroken", 1, *longer), within=2e-3)  # rounding grows over six epochs


def test_a_batch_must_have_a_share_for_each_device():
    with pytest.raises(InputError, match=r"no batch_size can be below"):
        load_settings("tiny", overrides=["train.devices=17"])


def test_sigterm_to_all_the_processes_leaves_the_first_time_for_a_checkpoint(train_on, forked, caplog, monkeypatch):
    quick_start = partial(start_processes, start_method=forked.CONTEXT.get_start_method())
    monkeypatch.setattr("glve_cedt.components.training.loop.start_processes", wraps(start_processes)(quick_start))
    caplog.set_level(logging.INFO)

    def stop_them(history):
        for pid in re.search(r"processes (\d+), (\d+)", caplog.text).groups() if len(history) == 1 else ():
            os.kill(int(pid), signal.SIGTERM)

    with pytest.raises(GlveError, match="SIGTERM"):
        train_on("stopped", 2, "train.epochs=999", "train.patience=999", "train.batch_size=2", on_epoch=stop_them)
    assert "Told to stop" in caplog.text
