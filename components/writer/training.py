"""Training one seed of the writer. What all seeds take from the training reports, the corpus, is found only once."""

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
from glve_cedt.components.reader.ensemble import Ensemble
from glve_cedt.components.reader.old_formats import extractor_weights
from glve_cedt.components.reader.starting_point import load_starting_weights
from glve_cedt.components.text.overlap import corpus_bleu
from glve_cedt.components.text.protocols import R2GEN_MAX_WORDS, ScoringProtocol
from glve_cedt.components.text.sentences import HEDGING_WORDS
from glve_cedt.components.text.tokeniser import Vocabulary, tokenise
from glve_cedt.components.training.loader import Batch, BatchLoad, Transform, cropped, with_tensors
from glve_cedt.components.training.loop import TrainingLoop, best_epoch
from glve_cedt.components.training.step import Epoch
from glve_cedt.components.writer.features import FOR_TRAINING, Features
from glve_cedt.components.writer.model import PASSAGE_TOKENS, Prompt, Writer, draft_reports
from glve_cedt.components.writer.site_sentences import Passages, deniable_findings, site_sentences
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.settings import ModelSettings, TrainSettings
from glve_cedt.infra.steps.folder import Artifact, History, StepContext
from glve_cedt.infra.storage.tensors import WEIGHTS_FILE, read_tensors
from glve_cedt.models import PAD

BATCHES_SORTED_TOGETHER = 8  # sorting by length saves padding; sorting only a few batches keeps them random
STUDIES_TO_STANDARDISE_BY = 600


@dataclass(frozen=True)
class Corpus:
    vocabulary: tuple[str, ...]
    site_sentences: tuple[str, ...] | None  # for a writer that is to learn the grounded style too
    scored_words: tuple[str, ...]  # the vocabulary of the protocol `r2gen`


def read_corpus(studies: Sequence[Study], min_count: int, is_grounded: bool) -> Corpus:
    """Of the training studies."""
    training = [study for study in studies if study.split == "train"]
    reports = reports_by_patient(training)
    shared = tuple(site_sentences(reports, min_count)) if is_grounded else None
    also = [] if shared is None else [*HEDGING_WORDS, "is", "are", *tokenise(" ".join(shared))]
    scored = ScoringProtocol.r2gen(study.report for study in training).vocabulary
    return Corpus(Vocabulary.of(reports, min_count, also).words, shared, tuple(sorted(scored or ())))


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
    corpus: Corpus,
    glve: Artifact | None,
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

    `glve` is the reader's ensemble if the `architecture` has a reader, and otherwise any pretrained extractor.
    With `findings` the decoder is prompted: in training by the reports, and on each validation study by the reader.
    """
    reader = Ensemble.load(glve.folder) if glve and architecture.findings.enabled else None
    torch.manual_seed(seed)
    writer = untrained_writer(corpus, architecture, findings, synthetic, reader)
    if not glve:
        load_starting_weights(writer.extractor.network.backbones, architecture.extractor)
    elif not reader:
        weights, network = extractor_weights(read_tensors(glve.folder / WEIGHTS_FILE)), writer.extractor.network
        network.load_state_dict({name: weights[f"extractor.{name}"] for name in network.state_dict()})
    writer.to(choose_device(context.device))
    learning = [study for study in studies if study.split != "test"]
    features = Features(writer, learning, context.workspace, FOR_TRAINING if settings.freeze_extractor else None)
    most_words = max(R2GEN_MAX_WORDS, writer.settings.text.max_tokens - 1)
    protocol = ScoringProtocol("r2gen", frozenset(corpus.scored_words), most_words)
    job = WriterJob(f"Seed {seed}", writer, features, studies, settings, validation, protocol)
    if settings.standardise_features:
        job.standardise_features()
    loop = TrainingLoop(job, settings, seed, settings.select_by, settings.warm_up, anneal=bool(findings))
    history = loop.fit(context)
    writer.save(context.output)
    level_weights = writer.transformer.level_weights()
    return TrainingResult(history, best_epoch(history, settings.select_by), job.shuffled_loss(), level_weights)


def untrained_writer(
    corpus: Corpus, architecture: ModelSettings, findings: Sequence[str], synthetic: bool, reader: Ensemble | None
) -> Writer:
    shared = corpus.site_sentences
    deniable = deniable_findings(shared or ())
    return Writer.build(architecture, Vocabulary(corpus.vocabulary), synthetic, findings, shared, deniable, reader)


class WriterJob:
    def __init__(
        self,
        name: str,
        writer: Writer,
        features: Features,
        studies: Sequence[Study],
        settings: TrainSettings,
        validation_prompts: Sequence[Prompt] = (),
        protocol: ScoringProtocol | None = None,
    ) -> None:
        self.name = name
        self.writer = writer
        self.trained = writer.transformer if settings.freeze_extractor else writer.network
        self.features, self.loader = features, features.images.loader
        self.crop = partial(cropped, size=features.images.size, flip=settings.flip)
        self.batch_size = settings.batch_size
        self.training = [study for study in studies if study.split == "train"]
        self.validation = [study for study in studies if study.split == "val"]
        self.validation_prompts = validation_prompts
        self.prompts = {study.id: Prompt.of_report(study, writer.findings) for study in self.training}
        self.prompts |= {study.id: prompt for study, prompt in zip(self.validation, validation_prompts, strict=False)}
        self.passages = (
            Passages(self.training, writer.site_sentences, writer.findings) if writer.site_sentences else None
        )
        self.protocol = protocol or ScoringProtocol.full()
        self.tokens = {
            study.id: writer.vocabulary.encode(study.report, writer.settings.text.max_tokens)
            for study in (*self.training, *self.validation)
        }

    @torch.no_grad()
    def standardise_features(self) -> None:
        """Chest images give nearly equal features. Unless these are standardised, the decoder ignores them."""
        sample = self.training[:: math.ceil(len(self.training) / STUDIES_TO_STANDARDISE_BY)]
        batches = self.features.of(sample, description="Standardising features")
        self.writer.transformer.standardise.fit(features[mask] for features, mask in batches)

    def batches(self, epoch: Epoch) -> list[Sequence[Study]]:
        shuffled = epoch.shuffled(epoch.drawn(self.training, epoch.most))
        batches = [
            batch
            for pool in in_batches(shuffled, self.batch_size * BATCHES_SORTED_TOGETHER)
            for batch in in_batches(sorted(pool, key=lambda study: len(self.tokens[study.id])), self.batch_size)
        ]
        return epoch.shuffled(batches)

    def batch_load(self, studies: Sequence[Study], epoch: int) -> BatchLoad:
        load = self._with_reports(studies, studies, self.crop)
        if not self.passages:
            return load
        passages = [passage for study in studies for passage in self.passages.of(study, epoch)]
        tokens = [self.writer.vocabulary.encode(text, PASSAGE_TOKENS) if text else [PAD, PAD] for _, text in passages]
        prompts = [prompt.row(self.writer) for prompt, _ in passages]
        return partial(with_tensors, load, {"passages": _padded(tokens), "passage_prompts": prompts})

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Of the whole reports and, in training, of the grounded style's passages too. Both share the encoder."""
        transformer = self.writer.transformer
        state = transformer.encode(*self.features(batch), batch.get("prompt"))
        texts = [(batch["tokens"], state)]
        if "passages" in batch:
            texts.append((batch["passages"], transformer.prompted(state, batch["passage_prompts"])))
        logits = torch.cat([transformer.decode(tokens[:, :-1], start)[0].flatten(0, 1) for tokens, start in texts])
        targets = torch.cat([tokens[:, 1:].flatten() for tokens, _ in texts])
        return F.cross_entropy(logits.float(), targets, ignore_index=PAD, reduction="sum"), (targets != PAD).sum()

    def validate(self) -> dict[str, float]:
        drafts: list[str] = []
        for features, mask in self.features.of(self.validation, description="Writing reports"):
            prompts = self.validation_prompts[len(drafts) : len(drafts) + len(features)]
            drafts += draft_reports(self.writer, features, mask, prompts)
        bleu = corpus_bleu(
            [self.protocol.prediction(draft) for draft in drafts],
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
        loaded = self.loader.tracked(
            pairs, lambda pair: self._with_reports(*pair), self.features.device, description="Validating"
        )
        total, words = torch.stack([torch.stack(self.loss(batch)) for batch in loaded]).sum(dim=0).tolist()
        return total / words

    def _with_reports(
        self, studies: Sequence[Study], shown: Sequence[Study], crop: Transform | None = None
    ) -> BatchLoad:
        """Load the reports of `studies` beside the images and prompts of `shown`."""
        values: dict[str, object] = {"tokens": _padded([self.tokens[study.id] for study in studies])}
        if self.writer.findings:
            values["prompt"] = [self.prompts[study.id].row(self.writer) for study in shown]
        return partial(with_tensors, self.features.batch_load(shown, crop), values)


def _padded(texts: Sequence[list[int]]) -> list[list[int]]:
    longest = max(map(len, texts))
    return [tokens + [PAD] * (longest - len(tokens)) for tokens in texts]
