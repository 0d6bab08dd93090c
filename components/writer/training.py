"""Training one seed of a report generator."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from glve_cedt.components.data.batches import in_batches
from glve_cedt.components.data.images.pixels import Pixels
from glve_cedt.components.data.records import Study
from glve_cedt.components.reader import calibration
from glve_cedt.components.reader.extractor import WEIGHTS_FILE, load_weights
from glve_cedt.components.reader.validation import ValidationLogits
from glve_cedt.components.text.bleu import corpus_bleu
from glve_cedt.components.text.protocols import ScoringProtocol
from glve_cedt.components.text.tokeniser import Vocabulary
from glve_cedt.components.training.checkpoints import History
from glve_cedt.components.training.loop import OnEpoch, best_epoch, fit
from glve_cedt.components.writer.features import Features
from glve_cedt.components.writer.generation import generate
from glve_cedt.components.writer.model import ReportModel
from glve_cedt.infra.config.settings import ModelSettings, TrainSettings
from glve_cedt.infra.storage.tensors import read_tensors
from glve_cedt.models.tokens import PAD

BATCHES_SORTED_TOGETHER = 8  # reports of like length waste less padding, and this few keeps the batches random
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
    pixels: Pixels,
    architecture: ModelSettings,
    settings: TrainSettings,
    *,
    seed: int,
    pretrained: Path | None,
    synthetic: bool,
    device: torch.device,
    cache: Path,
    output: Path,
    checkpoints: Path,
    on_epoch: OnEpoch,
) -> TrainingResult:
    """Write the model of the best epoch on validation to the folder `output`.

    `pretrained` is the output of pretraining or, with `findings.enabled`, of fine-tuning.
    """
    torch.manual_seed(seed)
    reports = [study.report for study in studies if study.split == "train"]
    record = ValidationLogits.load(pretrained) if pretrained and architecture.findings.enabled else None
    vocabulary = Vocabulary.of(reports, architecture.text.min_count)
    model = ReportModel.build(architecture, vocabulary, synthetic, list(record.prevalences) if record else ())
    if pretrained and record:
        thresholds = calibration.thresholds(record, architecture.findings)
        model.network.load_state_dict(
            read_tensors(pretrained / WEIGHTS_FILE) | {"thresholds": thresholds}, strict=False
        )
    else:
        load_weights(model.network.extractor, architecture.extractor, pretrained)
    model.network.to(device).eval()
    features = Features(model, pixels, cache if settings.freeze_extractor else None, settings.flip)
    job = ReportTraining(f"Seed {seed}", model, features, studies, settings)
    features.prepare([*job.training, *job.validation])
    if settings.standardise_features:
        job.standardise_features()
    history = fit(job, settings, seed, settings.select_by, checkpoints, on_epoch, anneal=bool(record))
    model.save(output)
    order = [job.validation[index] for index in np.random.default_rng(0).permutation(len(job.validation))]
    shuffled = job.mean_loss(order, images_of=order[1:] + order[:1])
    return TrainingResult(
        history, best_epoch(history, settings.select_by), shuffled, model.network.transformer.level_weights()
    )


class ReportTraining:
    def __init__(
        self, name: str, model: ReportModel, features: Features, studies: Sequence[Study], settings: TrainSettings
    ) -> None:
        self.name = name
        self.model = model
        self.trained: nn.Module = model.network.transformer if settings.freeze_extractor else model.network
        self.features = features
        self.batch_size = settings.batch_size
        self.training = [study for study in studies if study.split == "train"]
        self.validation = [study for study in studies if study.split == "val"]
        self.protocol = ScoringProtocol.r2gen(study.report for study in self.training)
        self.tokens = {
            study.id: model.vocabulary.encode(study.report, model.settings.text.max_tokens)
            for study in (*self.training, *self.validation)
        }

    @torch.no_grad()
    def standardise_features(self) -> None:
        """What all chest images have in common drowns what tells them apart, unless it is taken out."""
        sample = self.training[:: math.ceil(len(self.training) / STUDIES_TO_STANDARDISE_BY)]
        batches = map(self.features, in_batches(sample, self.batch_size))
        self.model.network.transformer.standardise.fit(features[mask] for features, mask in batches)

    def batches(self, random: np.random.Generator, epoch: int) -> list[Sequence[Study]]:
        shuffled = [self.training[index] for index in random.permutation(len(self.training))]
        batches = [
            batch
            for pool in in_batches(shuffled, self.batch_size * BATCHES_SORTED_TOGETHER)
            for batch in in_batches(sorted(pool, key=lambda study: len(self.tokens[study.id])), self.batch_size)
        ]
        return [batches[index] for index in random.permutation(len(batches))]

    def loss(self, batch: Sequence[Study]) -> Tensor:
        prompt = self.model.prompt(batch) if self.model.findings else None
        return self._word_losses(batch, *self.features(batch, augment=True), prompt).mean()

    def validate(self) -> dict[str, float]:
        reports = generate(self.model, self.features, self.validation)
        bleu = corpus_bleu(
            [self.protocol.prediction(reports[study.id]) for study in self.validation],
            [self.protocol.reference(study.report) for study in self.validation],
        )
        return {"val_loss": self.mean_loss(self.validation, images_of=self.validation), "val_bleu_4": bleu[3]}

    @torch.no_grad()
    def mean_loss(self, studies: Sequence[Study], images_of: Sequence[Study]) -> float:
        pairs = zip(in_batches(studies, self.batch_size), in_batches(images_of, self.batch_size), strict=True)
        return torch.cat([self._word_losses(batch, *self.features(shown)) for batch, shown in pairs]).mean().item()

    def _word_losses(
        self, batch: Sequence[Study], features: Tensor, mask: Tensor, prompt: Tensor | None = None
    ) -> Tensor:
        """Unless given a prompt, `guided` has to find it in the images."""
        if self.model.findings and prompt is None:
            _, prompt = self.model.network.classify(features, mask)
        rows = [torch.tensor(self.tokens[study.id]) for study in batch]
        tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PAD).to(features.device)
        logits, targets = self.model.network.transformer(features, mask, tokens[:, :-1], prompt), tokens[:, 1:]
        return F.cross_entropy(logits[targets != PAD], targets[targets != PAD], reduction="none")
