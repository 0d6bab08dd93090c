"""Studies with random pixels and words, for timings that need no data set."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from glve_cedt.components.data.images.pixels import Pixels
from glve_cedt.components.data.records import VIEWS, ImageRef, Study
from glve_cedt.components.text.tokeniser import Vocabulary
from glve_cedt.components.training.step import mixed_precision
from glve_cedt.components.writer.features import FOR_TRAINING, Features
from glve_cedt.components.writer.model import Writer
from glve_cedt.components.writer.training import WriterJob
from glve_cedt.infra.config.settings import Settings
from glve_cedt.infra.storage.workspace import Workspace

WORDS = [f"word{number}" for number in range(757)]  # as many as IU X-ray has
STUDIES, CELLS, TOKENS = 16, 196, 60  # a batch of the longest reports


def random_model(settings: Settings) -> Writer:
    torch.manual_seed(0)
    return Writer.build(settings.model, Vocabulary(WORDS))


def stand_in_studies(settings: Settings, workspace: Workspace, count: int, words: int) -> list[Study]:
    """Training studies of two views, whose pixels are in the workspace's cache."""
    random, pixels = np.random.default_rng(0), Pixels.of(workspace, settings.extractor.resize)
    studies = []
    for index in range(count):
        images = tuple(ImageRef("", view, random.bytes(32).hex()) for view in VIEWS)
        for image in images:
            pixels.path(image.sha256).parent.mkdir(parents=True, exist_ok=True)
            pixels.path(image.sha256).write_bytes(random.bytes(pixels.size**2))
        report = " ".join(WORDS[word] for word in random.integers(len(WORDS), size=words))
        studies.append(Study(str(index), str(index), "train", images, report))
    return studies


def training_job(settings: Settings, folder: Path, count: int, words: int, device: torch.device) -> WriterJob:
    """Report training for a model with random weights."""
    studies, model = stand_in_studies(settings, Workspace(folder), count, words), random_model(settings).to(device)
    features = Features(model, studies, Workspace(folder), FOR_TRAINING if settings.train.freeze_extractor else None)
    return WriterJob("Benchmark", model, features, studies, settings.train)


def training_step(model: torch.nn.Module, loss: Callable[[], torch.Tensor], precision: str, fused: bool = True):
    """A function that takes one step on the CPU."""
    optimiser = torch.optim.Adam([one for one in model.parameters() if one.requires_grad], amsgrad=True, fused=fused)
    model.train()

    def step() -> None:
        optimiser.zero_grad()
        with mixed_precision(torch.device("cpu"), precision):
            value = loss()
        value.backward()
        torch.nn.utils.clip_grad_value_(model.parameters(), 0.1)
        optimiser.step()

    return step


def transformer_step(transformer: torch.nn.Module, feature_width: int, precision: str, fused: bool = True):
    """A `training_step` of the transformer alone, always on the same random batch."""
    torch.manual_seed(0)
    features, mask = torch.rand(STUDIES, CELLS, feature_width), torch.ones(STUDIES, CELLS, dtype=torch.bool)
    tokens = torch.randint(len(WORDS), (STUDIES, TOKENS + 1))

    def loss() -> torch.Tensor:
        return F.cross_entropy(transformer(features, mask, tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())

    return training_step(transformer, loss, precision, fused)
