"""The transformer's training step against the plain version's: its time, its operations and its waits for a GPU."""

import copy
import tempfile
from pathlib import Path
from unittest import mock

import torch
from baseline.counting import Operations, Waits
from baseline.plain_model import plain_model
from baseline.stand_ins import random_model, training_job, transformer_step
from baseline.timing import seconds

from glve_cedt.components.training.step import OptimiserStep
from glve_cedt.infra.config.loading import load_settings
from glve_cedt.models.memory import RelationalMemory

CPU = torch.device("cpu")


def against_plain(preset: str) -> None:
    """Both get the same batch, so what batches of like length save is not counted."""
    writer = random_model(load_settings(preset, "glve-cedt")).network

    def timed(model, precision: str, fused: bool = True) -> float:
        return seconds(transformer_step(model, writer.extractor.width, precision, fused), repeats=3)

    plain = timed(plain_model(writer.transformer), "float32", fused=False)
    print(f"{preset}, plain, float32: {plain:.2f} s")
    for precision in ("float32", "auto"):
        ours = timed(copy.deepcopy(writer.transformer), precision)
        print(f"{preset}, ours, {precision}: {ours:.2f} s, {plain / ours:.2f} times as fast", flush=True)


def counts() -> None:
    """For 60 tokens. The size of the batch and of the CNNs changes neither count."""
    changes = ["train.freeze_extractor=true", "train.precision=float32", "extractor.backbone=resnet18"]
    settings = load_settings("paper", "glve-cedt", overrides=changes)
    with tempfile.TemporaryDirectory() as folder:
        job = training_job(settings, Path(folder), count=2, words=58, device=CPU)
        step, batch = OptimiserStep(job, settings.train, {}), job.batch_load(job.training, 1)()
    job.trained.train()
    step(batch, 1)
    with Operations() as ours, Waits() as waits:
        step(batch, 1)
    with mock.patch.object(RelationalMemory, "for_training", RelationalMemory.word_by_word), Operations() as plain:
        step(batch, 1)
    share = ours.count / plain.count
    print(f"paper: {ours.count:,} operations, {share:.0%} of autograd's {plain.count:,}, and {waits.count} waits")


if __name__ == "__main__":
    against_plain("cpu")
    against_plain("paper")
    counts()
