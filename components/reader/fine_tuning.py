"""Fine-tuning GLVE's global CNN to tell the findings that the training reports state, from reports and labels."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from glve_cedt.components.data.batches import in_batches, views_present, whole
from glve_cedt.components.data.images.pixels import Pixels, cache_pixels
from glve_cedt.components.data.records import Study
from glve_cedt.components.reader import labels
from glve_cedt.components.reader.extractor import WEIGHTS_FILE, build_extractor, load_weights
from glve_cedt.components.reader.trained import LABELS_FILE
from glve_cedt.components.reader.validation import ValidationLogits
from glve_cedt.components.training.augmentation import MEAN_CROP, distorted
from glve_cedt.components.training.loop import fit
from glve_cedt.infra.config.settings import ExtractorSettings, FinetuneSettings
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.steps.context import Artifact, History, StepContext
from glve_cedt.infra.storage.files import atomic, write_json
from glve_cedt.infra.storage.tensors import write_tensors
from glve_cedt.models.glve import Glve
from glve_cedt.models.reader import FindingHead, across_views
from glve_cedt.models.views import join_views

INFERENCE_BATCH = 8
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
    history = fit(job, settings, settings.seed, "auroc", context.checkpoints, context.on_epoch, anneal=True)
    with atomic(context.output) as partial:
        job.validation_logits().save(partial)
        write_json(partial / LABELS_FILE, job.labels)
        write_tensors(partial / WEIGHTS_FILE, nn.ModuleDict({"extractor": extractor, "head": job.head}).state_dict())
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
        self.device = extractor.mean.device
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

    def batches(self, random: np.random.Generator, epoch: int) -> list[tuple[Sequence[TrainingImage], int]]:
        """Each batch with the size of its images, which grows over the epochs: small images train faster."""
        progress = min(1, epoch / math.ceil(0.8 * self.settings.epochs))
        side = SIDE_STEP * max(2, round(self.size * MEAN_CROP * (1 + progress) / 2 / SIDE_STEP))
        drawn = random.permutation(len(self.labelled))[: math.ceil(self.settings.chestxray14_share * len(self.own))]
        examples = [*self.own, *(self.labelled[index] for index in drawn)]
        shuffled = [examples[index] for index in random.permutation(len(examples))]
        return [(batch, side) for batch in in_batches(shuffled, self.settings.batch_size)]

    def loss(self, sized: tuple[Sequence[TrainingImage], int]) -> Tensor:
        batch, side = sized
        with torch.autocast(self.device.type, enabled=False):  # bfloat16 can't tell neighbouring pixels apart
            images = distorted([self.pixels[one.image] for one in batch], side, self.settings.flip, self.device)
        logits = self.head(self.extractor.global_cells(images))
        logits = logits + F.pad(self.classifier.shifts, (0, 0, 1, 0))[[one.label_set for one in batch]]
        targets = self._tensor([one.targets for one in batch])
        known = ~targets.isnan()
        return F.binary_cross_entropy_with_logits(logits[known], targets[known])

    def validate(self) -> dict[str, float]:
        validation = self.validation_logits()
        aurocs = validation.aurocs()
        loss = F.binary_cross_entropy_with_logits(across_views(validation.logits, validation.present), validation.truth)
        weights = [self.prevalences[name] for name in aurocs]  # a rare finding's AUROC is mostly noise
        return {"val_loss": loss.item(), "val_auroc": fmean(aurocs.values(), weights) if aurocs else 0.5}

    @torch.no_grad()
    def validation_logits(self) -> ValidationLogits:
        hashes = [image.sha256 for study in self.validation for image in study.images]
        batches = ([self.pixels[one] for one in batch] for batch in in_batches(hashes, INFERENCE_BATCH))
        cells = (self.extractor.global_cells(whole(batch, self.size, self.device)) for batch in batches)
        logits = torch.cat([self.head(batch) for batch in cells]).unsqueeze(1)
        by_view, present = join_views(logits, views_present(self.validation, self.device))
        return ValidationLogits(self.prevalences, by_view, present, self.truth)

    def _tensor(self, values: Sequence[object]) -> Tensor:
        return torch.tensor(values, dtype=torch.float, device=self.device)
