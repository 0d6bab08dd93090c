"""How a training step would behave on a GPU, tested without one."""

from contextlib import nullcontext
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from baseline.counting import Operations, Waits
from baseline.stand_ins import training_job
from torch._subclasses import FakeTensorMode

from glve_cedt.components.data.datasets.demo import PHANTOM_FINDINGS
from glve_cedt.components.reader.ensemble import LocalSpec
from glve_cedt.components.reader.fine_tuning import FineTuningJob, MemberDesign
from glve_cedt.components.reader.starting_point import of_cnn
from glve_cedt.components.text.tokeniser import Vocabulary
from glve_cedt.components.training.loader import StudyImages
from glve_cedt.components.training.step import Epoch, OptimiserStep, mixed_precision
from glve_cedt.components.writer.features import FOR_TRAINING, Features
from glve_cedt.components.writer.model import Writer
from glve_cedt.components.writer.pretraining import PretrainingJob, build_classifier
from glve_cedt.components.writer.training import WriterJob
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.settings_loading import load_settings
from glve_cedt.models.backbones import Backbone, memory_format
from glve_cedt.models.memory import RelationalMemory

SETTINGS = load_settings("tiny")
PAPER = load_settings("tiny", "glve-cedt", overrides=["text.max_tokens=4", "transformer.attention_dropout=0.1"])


@pytest.fixture(params=["pretraining", "reader", "reader on cached features", "writer", "writer on cached features"])
def job(request, phantom_studies, workspace, context_in, tmp_path):
    if request.param == "pretraining":
        studies = [replace(study, images=study.images[:1]) for study in phantom_studies]
        images = StudyImages(studies, SETTINGS.extractor.resize, SETTINGS.extractor.image_size, workspace)
        return PretrainingJob(build_classifier(PAPER.extractor), studies, images, SETTINGS.pretrain)
    if request.param.startswith("reader"):
        local, tune = (LocalSpec.of_reader(SETTINGS), "all") if request.param == "reader" else (LocalSpec(), "none")
        design = MemberDesign(of_cnn(SETTINGS.extractor), local, tune)
        return FineTuningJob(
            "Reader", design, phantom_studies, PHANTOM_FINDINGS, SETTINGS.finetune, context_in(tmp_path)
        )
    frozen = request.param != "writer"
    model = Writer.build(PAPER.model, Vocabulary(["the"]), findings=["edema"] * frozen)
    features = Features(model, phantom_studies, workspace, FOR_TRAINING if frozen else None)
    recipe = SETTINGS.train.model_copy(update={"freeze_extractor": frozen})
    return WriterJob("Writer", model, features, phantom_studies, recipe)


def first_batch(job):
    job.trained.train()
    return job.batch_load(job.batches(Epoch(1, 0, np.random.default_rng(0)))[0], 1)()


def test_the_host_never_waits_in_a_step(job):
    step, batch = OptimiserStep(job, SETTINGS.train, {}), first_batch(job)
    step([batch], 1)
    with Waits() as waits:
        loss = step([batch], 1)
        assert waits.count == 0
        assert loss.item() > 0 and waits.count == 1


@pytest.mark.parametrize("device", ["cuda", "meta"])
def test_on_fake_tensors_a_loss_leaves_nothing_on_the_cpu_and_reads_no_value(job, device, monkeypatch):
    """Autograd needs a real driver for CUDA, so the gradient is held on the other device that has no values."""
    monkeypatch.setattr(RelationalMemory, "word_by_word", RelationalMemory.for_training)
    if device == "meta":
        monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    batch = first_batch(job)

    def fake(tensor):
        return torch.empty(tensor.shape, dtype=tensor.dtype, device=device, requires_grad=tensor.requires_grad)

    with FakeTensorMode(), torch.set_grad_enabled(device == "meta"):
        for part in job.trained.modules():
            for tensors in (part._parameters, part._buffers):
                tensors.update({name: fake(value) for name, value in tensors.items() if value is not None})
        total, count = job.loss({name: fake(value) for name, value in batch.items()})
        gradients = torch.autograd.grad(total, list(job.trained.parameters())) if device == "meta" else ()
    assert {tensor.device.type for tensor in (total, count, *gradients)} == {device}


def test_a_paper_step_takes_about_half_the_operations_that_autograd_would(tmp_path):
    narrow = ["extractor.backbone=small", "extractor.weights=random", "extractor.image_size=32", "transformer.width=16"]
    settings = load_settings("paper", "glve-cedt", overrides=[*narrow, "train.freeze_extractor=true"])
    job = training_job(settings, tmp_path, count=2, words=59, device=torch.device("cpu"))
    step, batch = OptimiserStep(job, settings.train, {}), first_batch(job)
    step([batch], 1)
    with Operations() as written_out:
        step([batch], 1)
    with mock.patch.object(RelationalMemory, "for_training", RelationalMemory.word_by_word), Operations() as plain:
        step([batch], 1)
    assert 60 * 30 < written_out.count <= 0.52 * plain.count


def test_float32_is_not_rounded_to_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    choose_device()
    assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32


def test_on_a_cpu_a_network_with_depthwise_convolutions_stays_in_float32():
    mobile = Backbone(
        torch.nn.Sequential(torch.nn.Conv2d(3, 3, 3, groups=3), torch.nn.BatchNorm2d(3)), [0] * 3, [1] * 3
    )
    for precision, dtype in (("auto", torch.float32), ("bfloat16", torch.bfloat16)):
        with mixed_precision(mobile, precision):
            assert mobile(torch.rand(2, 1, 8, 8)).dtype == dtype


def test_only_apples_gpu_keeps_the_channels_first():
    kinds = [kind for kind in ("cpu", "cuda", "mps") if memory_format(torch.device(kind)) == torch.contiguous_format]
    assert kinds == ["mps"]
