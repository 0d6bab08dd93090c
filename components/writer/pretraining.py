"""The paper's pretraining of GLVE, to predict ChestX-ray14's labels. Each of its studies has one image."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import NIH_LABELS, Study, nih_labels
from glve_cedt.components.reader import ensemble
from glve_cedt.components.reader.ensemble import BackboneSpec, build_extractor
from glve_cedt.components.reader.old_formats import extractor_weights
from glve_cedt.components.reader.starting_point import load_starting_weights
from glve_cedt.components.training.loader import Batch, BatchLoad, StudyImages, cropped, image_hashes, with_tensors
from glve_cedt.components.training.loop import TrainingLoop
from glve_cedt.components.training.step import Epoch
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.settings import ExtractorSettings, PretrainSettings
from glve_cedt.infra.steps.folder import History, StepContext
from glve_cedt.infra.storage.descriptions import read_description, write_description
from glve_cedt.infra.storage.files import atomic
from glve_cedt.infra.storage.tensors import WEIGHTS_FILE, read_tensors, write_tensors
from glve_cedt.models.glve import Glve, GlveClassifier

FORMAT_VERSION = 2
DESCRIPTION_FILE = "extractor.json"


@dataclass(frozen=True)
class Description:
    extractor: ExtractorSettings
    labels: tuple[str, ...] = tuple(NIH_LABELS)


def pretrain(
    studies: Sequence[Study], extractor: ExtractorSettings, settings: PretrainSettings, *, context: StepContext
) -> History:
    """The step's output is the classifier of the epoch with the lowest validation loss."""
    images = StudyImages(studies, extractor.resize, extractor.image_size, context.workspace)
    torch.manual_seed(settings.seed)
    classifier = build_classifier(extractor)
    load_starting_weights(classifier.extractor.backbones, extractor)
    job = PretrainingJob(classifier.to(choose_device(context.device)), studies, images, settings)
    # Starting at each label's prevalence spares the first epoch from learning that most labels are rare.
    classifier.head.bias.data = job.targets(job.training).mean(dim=0).logit(eps=1e-3)
    history = TrainingLoop(job, settings, settings.seed).fit(context)
    with atomic(context.output) as folder:
        write_description(folder / DESCRIPTION_FILE, Description(extractor), FORMAT_VERSION)
        write_tensors(folder / WEIGHTS_FILE, classifier.state_dict())
    return history


def build_classifier(settings: ExtractorSettings) -> GlveClassifier:
    extractor = build_extractor(settings)
    return GlveClassifier(extractor.network, extractor.spec.width, len(NIH_LABELS))


def load_pretrained(folder: Path) -> tuple[Glve | GlveClassifier, Sequence[str], BackboneSpec | ExtractorSettings]:
    """A reader's GLVE or the paper's classifier, the findings of its logits, and the sizes of its images."""
    if (folder / ensemble.DESCRIPTION_FILE).is_file():
        glve = ensemble.Ensemble.load(folder)
        return glve.network, glve.spec.findings, glve.spec.backbone
    with read_description(folder / DESCRIPTION_FILE, Description, FORMAT_VERSION) as description:
        classifier = build_classifier(description.extractor)
        classifier.load_state_dict(extractor_weights(read_tensors(folder / WEIGHTS_FILE)))
    return classifier.eval(), list(NIH_LABELS.values()), description.extractor


class PretrainingJob:
    name = "Pretraining"

    def __init__(
        self, classifier: GlveClassifier, studies: Sequence[Study], images: StudyImages, settings: PretrainSettings
    ) -> None:
        self.trained = classifier
        if settings.last_stage_only:
            for name, parameter in classifier.extractor.named_parameters():
                parameter.requires_grad_(".layer4." in name)
        self.images, self.loader = images, images.loader
        self.training = [study for study in studies if study.split == "train"]
        self.validation = [study for study in studies if study.split == "val"]
        self.settings = settings

    def batches(self, epoch: Epoch) -> list[Sequence[Study]]:
        return in_batches(epoch.shuffled(epoch.drawn(self.training, epoch.most)), self.settings.batch_size)

    def batch_load(self, studies: Sequence[Study], epoch: int) -> BatchLoad:
        crop = partial(cropped, size=self.images.size, flip=self.settings.flip)
        targets = [nih_labels(study.labels) for study in studies]
        return partial(with_tensors, self.images.batch_load(image_hashes(studies), crop), {"targets": targets})

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        logits = self.trained(batch["images"]).logits.flatten(1)
        losses = F.binary_cross_entropy_with_logits(logits, batch["targets"].float(), reduction="none")
        return losses.sum(), losses.new_full((), losses.numel())

    def validate(self) -> dict[str, float]:
        batches = self.images.of(
            self.validation, self.trained.head.weight.device, description="Classifying held-out images"
        )
        logits = torch.cat([self.trained(images).logits.flatten(1) for images in batches])
        return {"val_loss": F.binary_cross_entropy_with_logits(logits, self.targets(self.validation)).item()}

    def targets(self, studies: Sequence[Study]) -> Tensor:
        return self.trained.head.weight.new_tensor([nih_labels(study.labels) for study in studies])
