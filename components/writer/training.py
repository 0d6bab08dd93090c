"""Training one seed of the writer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import Study, reports_by_patient
from glve_cedt.components.text.bleu import corpus_bleu
from glve_cedt.components.text.protocols import ScoringProtocol
from glve_cedt.components.text.tokeniser import Vocabulary
from glve_cedt.components.training.images import Transform, cropped
from glve_cedt.components.training.loader import Batch, BatchLoad, with_tensors
from glve_cedt.components.training.loop import TrainingLoop, best_epoch
from glve_cedt.components.training.starting_weights import load_part, load_starting_weights
from glve_cedt.components.writer.drafting import Draft, Prompt, draft_batch
from glve_cedt.components.writer.features import FOR_TRAINING, Features
from glve_cedt.components.writer.model import Writer
from glve_cedt.infra.config.settings import ModelSettings, TrainSettings
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.steps.context import Artifact, History, StepContext
from glve_cedt.infra.storage.tensors import WEIGHTS_FILE, read_tensors
from glve_cedt.models.tokens import PAD

BATCHES_SORTED_TOGETHER = 8  # sorting by length saves padding; sorting only a few batches keeps them random
STUDIES_TO_STANDARDISE_BY = 600


@dataclass(frozen=True)
class TrainingResult:
    history: History
    best_epoch: int
    val_loss_shuffled: float  # the best epoch's validation loss when each report gets another study's images
    level_weights: list[list[float]] | None

    @property
    def best(self) -> dict[str, float]:
        return self.history[self.best_epoch - 1]


def train(
    studies: Sequence[Study],
    pretrained: Artifact | None,
    findings: Sequence[str],
    validation: Sequence[Prompt],
    architecture: ModelSettings,
    settings: TrainSettings,
    *,
    seed: int,
    synthetic: bool,
    context: StepContext,
) -> TrainingResult:
    """The step's output is the model of the best epoch on validation.

    With `findings` the decoder is prompted: in training by the reports, and on each validation study by the reader.
    """
    torch.manual_seed(seed)
    reports = reports_by_patient(study for study in studies if study.split == "train")
    vocabulary = Vocabulary.of(reports, architecture.text.min_count)
    writer = Writer.build(architecture, vocabulary, synthetic, findings)
    if pretrained:
        load_part(writer.network.extractor, read_tensors(pretrained.folder / WEIGHTS_FILE), "extractor")
    else:
        load_starting_weights(writer.network.extractor.children(), architecture.extractor)
    writer.to(choose_device(context.device))
    learning = [study for study in studies if study.split != "test"]
    features = Features(writer, learning, context.workspace, FOR_TRAINING if settings.freeze_extractor else None)
    job = WriterJob(f"Seed {seed}", writer, features, studies, settings, validation)
    if settings.standardise_features:
        job.standardise_features()
    loop = TrainingLoop(job, settings, seed, settings.select_by, settings.warm_up, anneal=bool(findings))
    history = loop.fit(context)
    writer.save(context.output)
    level_weights = writer.network.transformer.level_weights()
    return TrainingResult(history, best_epoch(history, settings.select_by), job.shuffled_loss(), level_weights)


class WriterJob:
    def __init__(
        self,
        name: str,
        writer: Writer,
        features: Features,
        studies: Sequence[Study],
        settings: TrainSettings,
        validation_prompts: Sequence[Prompt] = (),
    ) -> None:
        self.name = name
        self.writer = writer
        self.trained = writer.network.transformer if settings.freeze_extractor else writer.network
        self.features, self.loader = features, features.images.loader
        self.crop = partial(cropped, size=writer.settings.extractor.image_size, flip=settings.flip)
        self.batch_size = settings.batch_size
        self.training = [study for study in studies if study.split == "train"]
        self.validation = [study for study in studies if study.split == "val"]
        self.validation_prompts = validation_prompts
        self.prompts = {study.id: Prompt.of_report(study, writer.findings) for study in self.training}
        self.prompts |= {study.id: prompt for study, prompt in zip(self.validation, validation_prompts, strict=False)}
        self.protocol = ScoringProtocol.r2gen(study.report for study in self.training)
        self.tokens = {
            study.id: writer.vocabulary.encode(study.report, writer.settings.text.max_tokens)
            for study in (*self.training, *self.validation)
        }

    @torch.no_grad()
    def standardise_features(self) -> None:
        """Chest images give nearly equal features. Unless these are standardised, the decoder ignores them."""
        sample = self.training[:: math.ceil(len(self.training) / STUDIES_TO_STANDARDISE_BY)]
        batches = self.features.of(sample, "Standardising features")
        self.writer.network.transformer.standardise.fit(features[mask] for features, mask in batches)

    def batches(self, random: np.random.Generator, epoch: int) -> list[Sequence[Study]]:
        shuffled = [self.training[index] for index in random.permutation(len(self.training))]
        batches = [
            batch
            for pool in in_batches(shuffled, self.batch_size * BATCHES_SORTED_TOGETHER)
            for batch in in_batches(sorted(pool, key=lambda study: len(self.tokens[study.id])), self.batch_size)
        ]
        return [batches[index] for index in random.permutation(len(batches))]

    def batch_load(self, studies: Sequence[Study], epoch: int) -> BatchLoad:
        return self._with_reports(studies, studies, self.crop)

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        features, mask = self.features(batch)
        logits = self.writer.network.transformer(features, mask, batch["tokens"][:, :-1], batch.get("prompt"))
        targets = batch["tokens"][:, 1:].flatten()
        total = F.cross_entropy(logits.flatten(0, 1).float(), targets, ignore_index=PAD, reduction="sum")
        return total, (targets != PAD).sum()

    def validate(self) -> dict[str, float]:
        drafts: list[Draft] = []
        for features, mask in self.features.of(self.validation, "Writing reports"):
            prompts = self.validation_prompts[len(drafts) : len(drafts) + len(features)]
            drafts += draft_batch(self.writer, features, mask, prompts)
        bleu = corpus_bleu(
            [self.protocol.prediction(draft.text) for draft in drafts],
            [self.protocol.reference(study.report) for study in self.validation],
        )
        return {"val_loss": self.mean_loss(self.validation, images_of=self.validation), "val_bleu_4": bleu[3]}

    def shuffled_loss(self) -> float:
        """The validation loss when each report gets another study's images."""
        order = [self.validation[index] for index in np.random.default_rng(0).permutation(len(self.validation))]
        return self.mean_loss(order, images_of=order[1:] + order[:1])

    @torch.no_grad()
    def mean_loss(self, studies: Sequence[Study], images_of: Sequence[Study]) -> float:
        pairs = list(zip(in_batches(studies, self.batch_size), in_batches(images_of, self.batch_size), strict=True))
        loaded = self.loader.tracked(pairs, lambda pair: self._with_reports(*pair), self.features.device, "Validating")
        total, words = torch.stack([torch.stack(self.loss(batch)) for batch in loaded]).sum(dim=0).tolist()
        return total / words

    def _with_reports(
        self, studies: Sequence[Study], shown: Sequence[Study], crop: Transform | None = None
    ) -> BatchLoad:
        """Load the reports of `studies` beside the images and prompts of `shown`."""
        reports = [self.tokens[study.id] for study in studies]
        longest = max(map(len, reports))
        values: dict[str, object] = {"tokens": [report + [PAD] * (longest - len(report)) for report in reports]}
        if self.writer.findings:
            values["prompt"] = [self.prompts[study.id].row(self.writer.findings) for study in shown]
        return partial(with_tensors, self.features.batch_load(shown, crop), values)
