"""The transformer's training step against the plain version's: its time, its operations and its waits for a GPU."""

import copy
import tempfile
from pathlib import Path
from unittest import mock

import torch
from baseline.counting import Operations, Waits
from baseline.plain_model import plain_model
from baseline.stand_ins import CELLS, STUDIES, TOKENS, WORDS, random_model, training_job
from baseline.timing import seconds
from torch.nn import functional as F

from glve_cedt.components.training.step import OptimiserStep, mixed_precision
from glve_cedt.infra.settings_loading import load_settings
from glve_cedt.models.memory import RelationalMemory

CPU = torch.device("cpu")


def step_seconds(transformer: torch.nn.Module, feature_width: int, precision: str, fused: bool = True) -> float:
    """Times a training step of the transformer alone, always on the same random batch."""
    torch.manual_seed(0)
    features = torch.rand(STUDIES, CELLS, feature_width)
    mask = torch.ones(STUDIES, CELLS, dtype=torch.bool)
    tokens = torch.randint(len(WORDS), (STUDIES, TOKENS + 1))
    trained = [parameter for parameter in transformer.parameters() if parameter.requires_grad]
    optimiser = torch.optim.Adam(trained, amsgrad=True, fused=fused)
    transformer.train()

    def step() -> None:
        optimiser.zero_grad()
        with mixed_precision(CPU, precision):
            logits = transformer(features, mask, tokens[:, :-1])
            loss = F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        torch.nn.utils.clip_grad_value_(transformer.parameters(), 0.1)
        optimiser.step()

    return seconds(step, repeats=3)


def against_plain(preset: str) -> None:
    """Both versions get the same batch, so the gain from batching reports of similar length is not counted."""
    writer = random_model(load_settings(preset, "glve-cedt"))
    plain = step_seconds(plain_model(writer.transformer), writer.extractor.spec.width, "float32", fused=False)
    print(f"{preset}, plain, float32: {plain:.2f} s")
    for precision in ("float32", "auto"):
        fast = step_seconds(copy.deepcopy(writer.transformer), writer.extractor.spec.width, precision)
        print(f"{preset}, ours, {precision}: {fast:.2f} s, {plain / fast:.2f} times as fast", flush=True)


def counts() -> None:
    """Counts a step's operations and waits for 60 tokens. Neither depends on the size of the batch or of the CNNs."""
    changes = ["train.freeze_extractor=true", "train.precision=float32", "extractor.backbone=resnet18"]
    settings = load_settings("paper", "glve-cedt", overrides=changes)
    with tempfile.TemporaryDirectory() as folder:
        job = training_job(settings, Path(folder), count=2, words=58, device=CPU)
        step = OptimiserStep(job, settings.train, {})
        batch = job.batch_load(job.training, 1)()
    job.trained.train()
    step([batch], 1)
    with Operations() as fast, Waits() as waits:
        step([batch], 1)
    with mock.patch.object(RelationalMemory, "for_training", RelationalMemory.word_by_word), Operations() as plain:
        step([batch], 1)
    share = fast.count / plain.count
    print(f"paper: {fast.count:,} operations, {share:.0%} of autograd's {plain.count:,}, and {waits.count} waits")


if __name__ == "__main__":
    against_plain("cpu")
    against_plain("paper")
    counts()
