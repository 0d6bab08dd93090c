"""Training one of a reader's members on reports' and data sets' labels, less one fold of the patients."""

import math
from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from glve_cedt.components.data.images.batches import views_present
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import Study
from glve_cedt.components.data.truth import truth_of
from glve_cedt.components.reader.auroc import auroc
from glve_cedt.components.reader.outputs import Outputs
from glve_cedt.components.reader.targets import left_out_by, rows_by_dataset
from glve_cedt.components.reader.training.member_inputs import MemberInputs
from glve_cedt.components.reader.training.starting_point import StartingPoint
from glve_cedt.components.reader.view_sets import across_views
from glve_cedt.components.training.images import MEAN_CROP, distorted
from glve_cedt.components.training.loader import Batch, BatchLoad, with_tensors
from glve_cedt.components.training.loop import TrainingLoop
from glve_cedt.components.training.step import mixed_precision
from glve_cedt.infra.config.settings import FinetuneSettings
from glve_cedt.infra.steps.context import History, StepContext
from glve_cedt.infra.storage.files import atomic
from glve_cedt.infra.storage.tensors import WEIGHTS_FILE, write_tensors
from glve_cedt.models.reader import Backbone, FindingHead

SIDE_STEP = 32  # a CNN's usual stride
# Of finetune.extractor_learning_rate. At a CNN's rate, it would forget what it was pretrained on.
TRANSFORMER_RATE = 0.2


class TrainingImage(NamedTuple):
    image: str  # its SHA-256
    study: int  # its row in the table of targets
    dataset: int


def fine_tune(
    studies: Sequence[Study],
    findings: Sequence[str],
    start: StartingPoint,
    tune: str,
    settings: FinetuneSettings,
    *,
    member: int,
    members: int,
    context: StepContext,
) -> History:
    """The step's output is the member's weights and its out-of-fold `Outputs`."""
    left_out = left_out_by(studies, members)[member]
    unseen = {study.person for study in left_out}
    seed = int(np.random.SeedSequence([settings.seed, member]).generate_state(1)[0])
    torch.manual_seed(settings.seed)
    inputs = MemberInputs(start, tune, [study for study in studies if study.split != "test"], context)
    seen = [study for study in studies if study.person not in unseen or study.split != "train"]
    job = FineTuningJob(f"Member {member + 1} of {members}", inputs, seen, findings, settings)
    rate = settings.extractor_learning_rate * (TRANSFORMER_RATE if inputs.backbone.has_attention else 1)
    recipe = settings.model_copy(update={"extractor_learning_rate": rate})
    history = TrainingLoop(job, recipe, seed, "auroc", anneal=True).fit(context)
    with atomic(context.output) as folder:
        folder.mkdir()
        job.outputs(left_out, "Reading the fold that was left out").save(folder)
        write_tensors(folder / WEIGHTS_FILE, job.trained.state_dict())
    return history


class Member(nn.Module):
    """The parameters that fine-tuning trains. Data sets differ in how much disease they have, so each has a bias."""

    def __init__(self, tuned: Backbone | None, head: FindingHead, shares: Tensor) -> None:
        """`shares` [data sets, findings] are NaN where a set doesn't label a finding. The first set's bias is 0."""
        super().__init__()
        self.extractor, self.head = tuned, head
        logits = shares.logit(eps=1e-3)
        head.bias.data = logits[0].where(~logits[0].isnan(), logits.nanmean(dim=0)).nan_to_num()
        self.shifts = nn.Parameter((logits[1:] - head.bias.data).nan_to_num())


class FineTuningJob:
    def __init__(
        self,
        name: str,
        inputs: MemberInputs,
        studies: Sequence[Study],
        findings: Sequence[str],
        settings: FinetuneSettings,
    ) -> None:
        self.name, self.inputs, self.loader, self.settings = name, inputs, inputs.images.loader, settings
        training = [study for study in studies if study.split == "train"]
        self.targets, datasets = truth_of(training, findings), rows_by_dataset(training)
        self.with_reports: list[TrainingImage] = []
        self.labelled: list[TrainingImage] = []
        for number, rows in enumerate(datasets.values()):
            for row in rows[~np.isnan(self.targets[rows]).all(axis=1)].tolist():
                examples = self.with_reports if training[row].report else self.labelled
                examples += [TrainingImage(image.sha256, row, number) for image in training[row].images]
        self.validation = [study for study in studies if study.split == "val"]
        self.truth = truth_of(self.validation, findings)
        shares = torch.stack([torch.from_numpy(self.targets[rows]).nanmean(dim=0) for rows in datasets.values()])
        head = FindingHead(inputs.shape[1], len(findings), frozen_backbone=bool(inputs.cache))
        self.trained = Member(None if inputs.cache else inputs.backbone, head, shares).to(inputs.device)

    def batches(self, random: np.random.Generator, epoch: int) -> list[Sequence[TrainingImage]]:
        """Each epoch has all the images with reports, and a new sample of those that have only labels."""
        most = math.ceil(self.settings.chestxray14_share * len(self.with_reports)) if self.with_reports else None
        sample = [self.labelled[index] for index in random.permutation(len(self.labelled))[:most]]
        examples = self.with_reports + sample
        return in_batches([examples[index] for index in random.permutation(len(examples))], self.settings.batch_size)

    def batch_load(self, examples: Sequence[TrainingImage], epoch: int) -> BatchLoad:
        images, rows, datasets = zip(*examples, strict=True)
        load = self.inputs.batch_load(images, partial(distorted, size=self._side(epoch), flip=self.settings.flip))
        return partial(with_tensors, load, {"targets": self.targets[list(rows)], "datasets": datasets})

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        shifts = F.pad(self.trained.shifts, (0, 0, 1, 0)).index_select(0, batch["datasets"])
        return _known_losses(self.trained.head(self.inputs(batch)).logits + shifts, batch["targets"])

    def validate(self) -> dict[str, float]:
        with mixed_precision(self.inputs.device, self.settings.precision):
            outputs = self.outputs(self.validation, "Reading the validation studies")
        logits = across_views(outputs.mean_logits, outputs.present)
        total, number = _known_losses(torch.from_numpy(logits).float(), torch.from_numpy(self.truth))
        areas, positives = [], []
        for rows in rows_by_dataset(self.validation).values():
            for truth, predicted in zip(self.truth[rows].T, logits[rows].T, strict=True):
                if (area := auroc(truth, predicted)) is not None:
                    areas.append(area)
                    positives.append(np.nansum(truth))
        mean = float(fmean(areas, weights=positives)) if areas else 0.5  # a rare finding's AUROC is mostly noise
        return {"val_loss": (total / number).item(), "val_auroc": mean}

    @torch.no_grad()
    def outputs(self, studies: Sequence[Study], description: str) -> Outputs:
        batches = map(self.trained.head, self.inputs.of(studies, description))
        as_sole_member = (evidence._replace(logits=evidence.logits.unsqueeze(1)) for evidence in batches)
        return Outputs.of(np.array(views_present(studies)), as_sole_member)

    def _side(self, epoch: int) -> int:
        """The images' side. For a CNN it grows, since small images train faster. A transformer may need one size."""
        if self.inputs.backbone.has_attention:
            return self.inputs.images.size
        progress = min(1, epoch / math.ceil(0.8 * self.settings.epochs))
        return SIDE_STEP * max(2, round(self.inputs.images.size * MEAN_CROP * (1 + progress) / 2 / SIDE_STEP))


def _known_losses(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The sum and the number of the losses, over the labels that are known."""
    known = ~targets.isnan()
    total = F.binary_cross_entropy_with_logits(logits, targets.nan_to_num(), known.float(), reduction="sum")
    return total, known.sum().clamp_min(1)
