"""Training GLVE as a reader: pretraining it on ChestX-ray14, and fine-tuning each member without its fold."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from glve_cedt.components.data.images.batches import inference_batch, views_present, whole
from glve_cedt.components.data.images.scan import cache_pixels
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import NIH_LABELS, Study
from glve_cedt.components.data.truth import BROADER_FINDING, truth_of
from glve_cedt.components.reader.ensemble import Ensemble, LocalSpec, Outputs
from glve_cedt.components.reader.logits import across_views, auroc
from glve_cedt.components.reader.starting_point import StartingPoint
from glve_cedt.components.reader.targets import Patients, left_out_by, rows_by_dataset
from glve_cedt.components.training.loader import (
    MEAN_CROP,
    Batch,
    BatchLoad,
    FeatureCache,
    StudyImages,
    Transform,
    distorted,
    image_hashes,
    with_tensors,
)
from glve_cedt.components.training.loop import TrainingLoop
from glve_cedt.components.training.step import Epoch, mixed_precision
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.settings import FinetuneSettings, LoopSettings, PretrainSettings
from glve_cedt.infra.steps.folder import History, StepContext
from glve_cedt.infra.steps.provenance import code_version
from glve_cedt.infra.storage.files import atomic, digest
from glve_cedt.models.backbones import STRIDE, InPieces
from glve_cedt.models.glve import Glve

# Of `extractor_learning_rate`. At a CNN's rate, it would forget what it was pretrained on.
TRANSFORMER_RATE = 0.2
PRETRAINED_FINDINGS = sorted({*NIH_LABELS.values(), *BROADER_FINDING.values()})

CACHED_AS = torch.float16


class TrainingImage(NamedTuple):
    image: str  # its SHA-256
    study: int  # its row in the table of targets
    dataset: int


@dataclass(frozen=True)
class MemberDesign:
    """The network that is trained."""

    start: StartingPoint
    local: LocalSpec
    tune: str  # as in `reader.tune`

    def build(self, findings: Sequence[str]) -> Ensemble:
        """A frozen backbone's grids are cached, so it is left out here."""
        member = self.start.member(findings, self.local)
        if self.tune == "none":
            spec = replace(member.spec, frozen=True)
            return Ensemble(spec, spec.build(nn.Identity))
        for backbone in member.network.backbones:
            backbone.tune(self.tune, self.start.spec.image_size)
        return member


def pretrain(
    studies: Sequence[Study], design: MemberDesign, settings: PretrainSettings, *, context: StepContext
) -> History:
    """The step's output is GLVE at its best epoch."""
    if not any(study.split == "train" for study in studies):
        raise InputError("ChestX-ray14's films are too few to pretrain on. Pass --set extractor.pretrained=false.")
    torch.manual_seed(settings.seed)
    job = FineTuningJob("Pretraining", design, studies, PRETRAINED_FINDINGS, settings, context)
    history = job.fit(settings.seed, context)
    with atomic(context.output) as folder:
        job.member.save(folder)
    return history


def fine_tune(
    studies: Sequence[Study],
    findings: Sequence[str],
    design: MemberDesign,
    settings: FinetuneSettings,
    seen_before: Patients = frozenset(),
    *,
    member: int,
    members: int,
    context: StepContext,
) -> History:
    """The step's output is the member and its out-of-fold `Outputs`. No fold has a patient who was `seen_before`."""
    left_out = left_out_by(studies, members, seen_before)[member]
    seed = int(np.random.SeedSequence([settings.seed, member]).generate_state(1)[0])
    torch.manual_seed(settings.seed)
    name = f"Member {member + 1} of {members}"
    job = FineTuningJob(name, design, studies, findings, settings, context, left_out, settings.chestxray14_share)
    history = job.fit(seed, context)
    with atomic(context.output) as folder:
        job.member.save(folder)
        job.outputs(left_out, description="Reading the fold that was left out").save(folder)
    return history


class ShiftedGlve(nn.Module):
    """The parameters that are trained. Data sets differ in how much disease they have, so each has a bias."""

    def __init__(self, glve: Glve, shares: Tensor) -> None:
        """`shares` [data sets, findings] are NaN where a set doesn't label a finding. The first set's shift is 0."""
        super().__init__()
        self.glve = glve
        logits = shares.logit(eps=1e-3)
        bias = logits[0].where(~logits[0].isnan(), logits.nanmean(dim=0)).nan_to_num()
        for branch in glve.branches:
            branch.heads[0].bias.data = bias.clone()
        self.shifts = nn.Parameter((logits[1:] - bias).nan_to_num())

    def forward(self, inputs: Tensor, datasets: Tensor) -> Tensor:
        """Returns each branch's logits, [N, branches, findings]."""
        shifts = F.pad(self.shifts, (0, 0, 1, 0)).index_select(0, datasets)
        return self.glve(inputs).logits[:, :, 0] + shifts.unsqueeze(1)


class FineTuningJob:
    def __init__(
        self,
        name: str,
        design: MemberDesign,
        studies: Sequence[Study],
        findings: Sequence[str],
        settings: LoopSettings,
        context: StepContext,
        left_out: Sequence[Study] = (),
        labelled_share: float = 0.0,
    ) -> None:
        """For each image with a report, an epoch takes at most `labelled_share` images with labels alone."""
        self.name, self.settings, self.labelled_share = name, settings, labelled_share
        learning = [study for study in studies if study.split != "test"]
        self.inputs = MemberInputs(design.start, learning, context, frozen=design.tune == "none")
        self.loader = self.inputs.images.loader
        unseen = {study.person for study in left_out}
        training = [study for study in studies if study.split == "train" and study.person not in unseen]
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
        self.member = design.build(findings)
        self.trained = ShiftedGlve(self.member.network, shares).to(choose_device(context.device))
        tuned = [] if self.member.spec.frozen else self.member.network.backbones
        self.has_attention = any(backbone.has_attention for backbone in tuned)
        if self.has_attention:
            rate = TRANSFORMER_RATE * settings.extractor_learning_rate
            self.settings = settings.model_copy(update={"extractor_learning_rate": rate})

    def fit(self, seed: int, context: StepContext) -> History:
        return TrainingLoop(self, self.settings, seed, "auroc", anneal=True).fit(context)

    def batches(self, epoch: Epoch) -> list[Sequence[TrainingImage]]:
        counts = epoch_mix(len(self.with_reports), len(self.labelled), self.labelled_share, epoch.most)
        examples = epoch.drawn(self.with_reports, counts[0]) + epoch.drawn(self.labelled, counts[1])
        return in_batches(epoch.shuffled(examples), self.settings.batch_size)

    def batch_load(self, examples: Sequence[TrainingImage], epoch: int) -> BatchLoad:
        images, rows, datasets = zip(*examples, strict=True)
        load = self.inputs.batch_load(images, partial(distorted, size=self._side(epoch), flip=self.settings.flip))
        return partial(with_tensors, load, {"targets": self.targets[list(rows)], "datasets": datasets})

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each branch has a loss of its own, so that it reads the image without the other's help."""
        logits = self.trained(self.inputs(batch), batch["datasets"])
        return _known_losses(logits, batch["targets"].unsqueeze(1).expand_as(logits))

    def validate(self) -> dict[str, float]:
        with mixed_precision(self.trained, self.settings.precision):
            outputs = self.outputs(self.validation, description="Reading the validation studies")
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
        glve = self.trained.glve
        return Outputs.of(
            np.array(views_present(studies)), map(glve, self.inputs.of(studies, glve.device, description))
        )

    def _side(self, epoch: int) -> int:
        """The images' side. For a CNN it grows, since small images train faster. A transformer may need one size."""
        if self.has_attention:
            return self.inputs.images.size
        progress = min(1, epoch / math.ceil(0.8 * self.settings.epochs))
        return STRIDE * max(2, round(self.inputs.images.size * MEAN_CROP * (1 + progress) / 2 / STRIDE))


def epoch_mix(with_reports: int, labelled: int, labelled_share: float, most: int | None) -> tuple[int, int]:
    """How many of the images with reports, and of those with labels alone, an epoch takes."""
    if with_reports:
        labelled = min(labelled, math.ceil(labelled_share * with_reports))
    if most is None or with_reports + labelled <= most:
        return with_reports, labelled
    kept = math.ceil(most * with_reports / (with_reports + labelled))
    return kept, most - kept


def _known_losses(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The sum and the number of the losses, over the labels that are known."""
    known = ~targets.isnan()
    total = F.binary_cross_entropy_with_logits(logits, targets.nan_to_num(), known.float(), reduction="sum")
    return total, known.sum().clamp_min(1)


class MemberInputs:
    def __init__(self, start: StartingPoint, studies: Sequence[Study], context: StepContext, *, frozen: bool) -> None:
        self.images = StudyImages(studies, start.spec.resize, start.spec.image_size, context.workspace)
        self.cache: FeatureCache | None = None
        if frozen:
            device = choose_device(context.device)
            backbone = start.load().to(device)
            code = code_version(StartingPoint.__module__, whole.__module__, cache_pixels.__module__).fingerprint
            identity, shape = digest(code, start.fingerprint), backbone.grid_shape(self.images.size)
            self.cache = FeatureCache(self.images, context.workspace.features, [identity], shape, CACHED_AS)
            self.cache.fill(studies, partial(InPieces(), lambda images: [backbone(images)]), device)

    def batch_load(self, hashes: Sequence[str], augmentation: Transform | None = None) -> BatchLoad:
        """Cached grids are those of the whole images, whatever the `augmentation`."""
        if self.cache:
            return self.cache.batch_load(hashes, [[True]] * len(hashes))
        return self.images.batch_load(hashes, augmentation)

    def __call__(self, batch: Batch) -> Tensor:
        """The input in a batch that a `batch_load` has loaded."""
        return batch["cells"][:, 0] if self.cache else batch["images"]

    def of(self, studies: Sequence[Study], device: torch.device, description: str) -> Iterator[Tensor]:
        """The input for all the studies' images, batch by batch."""
        batches = in_batches(image_hashes(studies), inference_batch(device))
        return map(self, self.images.loader.tracked(batches, self.batch_load, device, description))
