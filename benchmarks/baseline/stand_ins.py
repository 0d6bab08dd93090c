"""Studies with random pixels and words, for timings that need no data set."""

from pathlib import Path

import numpy as np
import torch

from glve_cedt.components.data.images.scan import Pixels
from glve_cedt.components.data.records import VIEWS, ImageRef, Study
from glve_cedt.components.text.tokeniser import Vocabulary
from glve_cedt.components.writer.features import FOR_TRAINING, Features
from glve_cedt.components.writer.model import Writer
from glve_cedt.components.writer.training import WriterJob
from glve_cedt.infra.settings import Settings
from glve_cedt.infra.storage.workspace import Workspace

WORDS = [f"word{number}" for number in range(757)]  # as many as IU X-ray has
STUDIES, CELLS, TOKENS = 16, 196, 60  # a batch of the longest reports


def random_model(settings: Settings) -> Writer:
    torch.manual_seed(0)
    return Writer.build(settings.model, Vocabulary(WORDS))


def stand_in_studies(settings: Settings, workspace: Workspace, count: int, words: int) -> list[Study]:
    """Returns training studies of two views, whose pixels are in the workspace's cache."""
    random = np.random.default_rng(0)
    pixels = Pixels.of(workspace, settings.extractor.resize)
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
    """Returns the training job of a writer with random weights, on stand-in studies."""
    workspace = Workspace(folder)
    studies = stand_in_studies(settings, workspace, count, words)
    model = random_model(settings).to(device)
    features = Features(model, studies, workspace, FOR_TRAINING if settings.train.freeze_extractor else None)
    return WriterJob("Benchmark", model, features, studies, settings.train)
