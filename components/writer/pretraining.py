"""Pretraining GLVE to predict ChestX-ray14's labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from glve_cedt.components.data.images.pixels import Pixels, cache_pixels
from glve_cedt.components.data.labels import NIH_LABELS, nih_labels
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import Study
from glve_cedt.components.training.augmentation import cropped, read_images, whole_images
from glve_cedt.components.training.loader import Batch, BatchLoad, Loader
from glve_cedt.components.training.loop import Schedule, fit
from glve_cedt.components.training.starting_weights import load_starting_weights
from glve_cedt.components.writer.extractor import build_extractor, cnns_of
from glve_cedt.infra.config.settings import ExtractorSettings, PretrainSettings
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.steps.context import History, StepContext
from glve_cedt.infra.storage.descriptions import read_description, write_description
from glve_cedt.infra.storage.files import atomic
from glve_cedt.infra.storage.tensors import WEIGHTS_FILE, read_tensors, write_tensors
from glve_cedt.models.glve import Extraction, GlveClassifier

FORMAT_VERSION = 1
DESCRIPTION_FILE = "extractor.json"


@dataclass(frozen=True)
class Description:
    extractor: ExtractorSettings
    labels: tuple[str, ...] = tuple(NIH_LABELS)


def pretrain(
    images: Sequence[Study], extractor: ExtractorSettings, settings: PretrainSettings, *, context: StepContext
) -> History:
    """The step's output is the classifier of the epoch with the lowest validation loss."""
    pixels = cache_pixels((study.images[0] for study in images), extractor.resize, context.workspace)
    torch.manual_seed(settings.seed)
    classifier = GlveClassifier(build_extractor(extractor), len(NIH_LABELS))
    load_starting_weights(cnns_of(classifier.extractor), extractor)
    if settings.last_stage_only:
        classifier.extractor.train_last_stage_only()
    job = PretrainingJob(classifier.to(choose_device(context.device)), images, pixels, extractor.image_size, settings)
    # Starting at each label's prevalence spares the first epoch from learning that most labels are rare.
    classifier.head.bias.data = job.targets(job.training).mean(dim=0).logit(eps=1e-3)
    history = fit(job, settings, settings.seed, "loss", Schedule(), context)
    with atomic(context.output) as folder:
        write_description(folder / DESCRIPTION_FILE, Description(extractor), FORMAT_VERSION)
        write_tensors(folder / WEIGHTS_FILE, classifier.state_dict())
    return history


def pretrained_settings(folder: Path) -> ExtractorSettings:
    with read_description(folder / DESCRIPTION_FILE, Description, FORMAT_VERSION) as description:
        return description.extractor


def load_classifier(folder: Path) -> GlveClassifier:
    classifier = GlveClassifier(build_extractor(pretrained_settings(folder)), len(NIH_LABELS))
    classifier.load_state_dict(read_tensors(folder / WEIGHTS_FILE))
    return classifier.eval()


@torch.no_grad()
def classify(
    classifier: GlveClassifier, images: Sequence[Study], pixels: Pixels, size: int, loader: Loader
) -> Iterator[tuple[Tensor, Extraction]]:
    hashes = [study.images[0].sha256 for study in images]
    device = classifier.head.weight.device
    yield from map(classifier, whole_images(pixels, hashes, size, loader, device, "Classifying held-out images"))


class PretrainingJob:
    name = "Pretraining"

    def __init__(
        self,
        classifier: GlveClassifier,
        images: Sequence[Study],
        pixels: Pixels,
        size: int,
        settings: PretrainSettings,
    ) -> None:
        self.trained: nn.Module = classifier
        self.classifier = classifier
        self.loader = Loader()
        self.training = [study for study in images if study.split == "train"]
        self.validation = [study for study in images if study.split == "val"]
        self.pixels = pixels
        self.size = size
        self.settings = settings

    def batches(self, random: np.random.Generator, epoch: int) -> list[Sequence[Study]]:
        shuffled = [self.training[index] for index in random.permutation(len(self.training))]
        return in_batches(shuffled, self.settings.batch_size)

    def batch_load(self, images: Sequence[Study], epoch: int) -> BatchLoad:
        hashes = [study.images[0].sha256 for study in images]
        targets = [nih_labels(study.labels) for study in images]
        crop = partial(cropped, size=self.size, flip=self.settings.flip)
        return partial(read_images, self.pixels, hashes, crop, targets=targets)

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        logits, _ = self.classifier(batch["images"])
        losses = F.binary_cross_entropy_with_logits(logits, batch["targets"].float(), reduction="none")
        return losses.sum(), losses.new_full((), losses.numel())

    def validate(self) -> dict[str, float]:
        classified = classify(self.classifier, self.validation, self.pixels, self.size, self.loader)
        logits = torch.cat([batch_logits for batch_logits, _ in classified])
        return {"val_loss": F.binary_cross_entropy_with_logits(logits, self.targets(self.validation)).item()}

    def targets(self, images: Sequence[Study]) -> Tensor:
        return self.classifier.head.weight.new_tensor([nih_labels(study.labels) for study in images])
