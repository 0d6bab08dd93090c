"""Fine-tuning GLVE's global CNN to tell the findings that the training reports state, from reports and labels."""

import math
from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from glve_cedt.components.data.batches import inference_batch, views_present, whole
from glve_cedt.components.data.images.pixels import Pixels, cache_pixels
from glve_cedt.components.data.loader import Batch, Loader, Reading
from glve_cedt.components.data.records import Study
from glve_cedt.components.data.sequences import in_batches
from glve_cedt.components.reader import labels
from glve_cedt.components.reader.extractor import WEIGHTS_FILE, build_extractor, load_weights
from glve_cedt.components.reader.trained import LABELS_FILE
from glve_cedt.components.reader.validation import ValidationLogits
from glve_cedt.components.training.augmentation import MEAN_CROP, distorted, read_images
from glve_cedt.components.training.loop import Schedule, fit
from glve_cedt.infra.config.settings import ExtractorSettings, FinetuneSettings
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.progress import track
from glve_cedt.infra.steps.context import Artifact, History, StepContext
from glve_cedt.infra.storage.files import atomic, write_json
from glve_cedt.infra.storage.tensors import write_tensors
from glve_cedt.models.glve import Glve
from glve_cedt.models.reader import FindingHead, across_views
from glve_cedt.models.views import join_views

SIDE_STEP = 32  # a ResNet's stride


class TrainingImage(NamedTuple):
    image: str  # its SHA-256
    targets: list[float]  # NaN where the label is unknown
    label_set: int = 0  # counted from 1, and 0 for a study with a report


def fine_tune(
    studies: Sequence[Study],
    labelled: Sequence[Study],
    pretrained: Artifact | None,
    architecture: ExtractorSettings,
    settings: FinetuneSettings,
    *,
    context: StepContext,
) -> History:
    """The step's output is the weights, the training studies' labels, and the logits on the validation studies."""
    images = (image for study in (*studies, *labelled) for image in study.images)
    pixels = cache_pixels(images, architecture.resize, context.workspace)
    torch.manual_seed(settings.seed)
    extractor = build_extractor(architecture).to(choose_device(context.device))
    load_weights(extractor, architecture, pretrained)
    job = FineTuningJob(extractor, studies, labelled, pixels, architecture.image_size, settings)
    history = fit(job, settings, settings.seed, "auroc", Schedule(anneal=True), context)
    with atomic(context.output) as folder:
        job.validation_logits().save(folder)
        write_json(folder / LABELS_FILE, job.labels)
        write_tensors(folder / WEIGHTS_FILE, nn.ModuleDict({"extractor": extractor, "head": job.head}).state_dict())
    return history


class FindingClassifier(nn.Module):
    """The parameters that fine-tuning trains. Label sets differ in how much disease they have, so each has a bias."""

    def __init__(self, cnn: nn.Module, head: FindingHead, label_sets: int) -> None:
        super().__init__()
        self.extractor = cnn
        self.head = head
        self.shifts = nn.Parameter(head.bias.new_zeros(label_sets, len(head.bias)))


class FineTuningJob:
    name = "Fine-tuning"

    def __init__(
        self,
        extractor: Glve,
        studies: Sequence[Study],
        labelled: Sequence[Study],
        pixels: Pixels,
        size: int,
        settings: FinetuneSettings,
    ) -> None:
        self.extractor, self.pixels, self.size, self.settings = extractor, pixels, size, settings
        self.loader = Loader()
        training = [study for study in studies if study.split == "train"]
        self.validation = [study for study in studies if study.split == "val"]
        self.prevalences = labels.prevalences(training)
        names = list(self.prevalences)
        self.labels = {study.id: labels.of_report(study, names) for study in training}
        self.own = [
            TrainingImage(image.sha256, labels.targets(study, names)) for study in training for image in study.images
        ]
        sets = sorted({study.dataset for study in labelled})
        self.labelled = [
            TrainingImage(image.sha256, targets, 1 + sets.index(study.dataset))
            for study in labelled
            if study.split == "train" and not all(map(math.isnan, targets := labels.targets(study, names)))
            for image in study.images
        ]
        self.truth = self._tensor([labels.of_report(study, names) for study in self.validation])
        self.head = FindingHead(extractor.cnn_width, len(names)).to(self.device)
        self.classifier = FindingClassifier(extractor.global_cnn, self.head, len(sets))
        self.trained: nn.Module = self.classifier
        self.head.bias.data = self._tensor(list(self.prevalences.values())).logit(eps=1e-3)
        for number in {one.label_set for one in self.labelled}:
            shares = self._tensor([one.targets for one in self.labelled if one.label_set == number]).nanmean(dim=0)
            self.classifier.shifts.data[number - 1] = (shares.logit(eps=1e-3) - self.head.bias.data).nan_to_num()

    @property
    def device(self) -> torch.device:
        return self.extractor.mean.device

    def batches(self, random: np.random.Generator, epoch: int) -> list[Sequence[TrainingImage]]:
        drawn = random.permutation(len(self.labelled))[: math.ceil(self.settings.chestxray14_share * len(self.own))]
        examples = [*self.own, *(self.labelled[index] for index in drawn)]
        return in_batches([examples[index] for index in random.permutation(len(examples))], self.settings.batch_size)

    def reading(self, examples: Sequence[TrainingImage], epoch: int) -> Reading:
        """The images grow over the epochs: small ones train faster."""
        progress = min(1, epoch / math.ceil(0.8 * self.settings.epochs))
        side = SIDE_STEP * max(2, round(self.size * MEAN_CROP * (1 + progress) / 2 / SIDE_STEP))
        hashes, targets, label_sets = zip(*examples, strict=True)
        distort = partial(distorted, size=side, flip=self.settings.flip)
        return partial(read_images, self.pixels, hashes, distort, targets=targets, label_sets=label_sets)

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        shifts = F.pad(self.classifier.shifts, (0, 0, 1, 0)).index_select(0, batch["label_sets"])
        logits, targets = self.head(self.extractor.global_cells(batch["images"])) + shifts, batch["targets"]
        known = ~targets.isnan()
        total = F.binary_cross_entropy_with_logits(logits, targets.nan_to_num(), known.float(), reduction="sum")
        return total, known.sum()

    def validate(self) -> dict[str, float]:
        validation = self.validation_logits()
        aurocs = validation.aurocs()
        loss = F.binary_cross_entropy_with_logits(across_views(validation.logits, validation.present), validation.truth)
        weights = [self.prevalences[name] for name in aurocs]  # a rare finding's AUROC is mostly noise
        return {"val_loss": loss.item(), "val_auroc": fmean(aurocs.values(), weights) if aurocs else 0.5}

    @torch.no_grad()
    def validation_logits(self) -> ValidationLogits:
        hashes = [image.sha256 for study in self.validation for image in study.images]
        batches = in_batches(hashes, inference_batch(self.device))
        readings = (partial(read_images, self.pixels, batch, partial(whole, size=self.size)) for batch in batches)
        loaded = track(self.loader(readings, len(batches), self.device), "Reading the validation studies", len(batches))
        logits = torch.cat([self.head(self.extractor.global_cells(batch["images"])) for batch in loaded]).unsqueeze(1)
        by_view, present = join_views(logits, torch.tensor(views_present(self.validation), device=self.device))
        return ValidationLogits(self.prevalences, by_view, present, self.truth)

    def _tensor(self, values: Sequence[object]) -> Tensor:
        return torch.tensor(values, dtype=torch.float, device=self.device)
