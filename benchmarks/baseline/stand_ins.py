"""Studies with random pixels and words, for timings that need no data set."""

from pathlib import Path

import numpy as np
import torch

from glve_cedt.components.data.images.pixels import Pixels
from glve_cedt.components.data.records import VIEWS, ImageRef, Study
from glve_cedt.components.text.tokeniser import Vocabulary
from glve_cedt.components.writer.features import Features
from glve_cedt.components.writer.model import ReportModel
from glve_cedt.components.writer.training import WriterJob
from glve_cedt.infra.config.settings import Settings

WORDS = [f"word{number}" for number in range(757)]  # as many as IU X-ray has


def random_model(settings: Settings) -> ReportModel:
    torch.manual_seed(0)
    return ReportModel.build(settings.model, Vocabulary(WORDS))


def training_job(settings: Settings, folder: Path, count: int, words: int, device: torch.device) -> WriterJob:
    """Report training for a model with random weights, on `count` studies of two views."""
    random = np.random.default_rng(0)
    pixels = Pixels(folder / "pixels", settings.extractor.resize)
    studies = []
    for index in range(count):
        images = tuple(ImageRef("", view, f"{2 * index + side:064}") for side, view in enumerate(VIEWS))
        for image in images:
            pixels.path(image.sha256).parent.mkdir(parents=True, exist_ok=True)
            pixels.path(image.sha256).write_bytes(random.bytes(settings.extractor.resize**2))
        studies.append(Study(str(index), str(index), "train", images, " ".join(random.choice(WORDS, words))))
    model = random_model(settings).to(device)
    features = Features(model, pixels, folder if settings.train.freeze_extractor else None, settings.train.flip)
    features.prepare(studies)
    return WriterJob("Benchmark", model, features, studies, settings.train)
