"""Collecting a trained model's phrase bank from the training reports and from its own decoder."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
import torch

from glve_cedt.components.data.batches import in_batches
from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.trained import TrainedReader
from glve_cedt.components.reader.validation import ValidationLogits
from glve_cedt.components.text.protocols import words
from glve_cedt.components.text.sentences import Sentence, sentences
from glve_cedt.components.text.tokeniser import detokenise, tokenise
from glve_cedt.components.writer.editor import Editor
from glve_cedt.components.writer.features import DECODING_BATCH, Features
from glve_cedt.components.writer.model import ReportModel
from glve_cedt.components.writer.phrase_bank import PhraseBank, common_phrases
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.steps.context import Artifact, StepContext
from glve_cedt.models.reader import across_views
from glve_cedt.models.sampling import sample

SAMPLED_REPORTS = 256
NORMAL_SENTENCES = 150  # the candidates in the one search for the normal report
STORED_NORMAL_SENTENCES = 60  # fewer candidates per study, to keep prediction quick


def collect_phrases(
    trained: Artifact, reader: TrainedReader, studies: Sequence[Study], seed: int, *, context: StepContext
) -> dict[str, Any]:
    """Returns the phrase bank in the form that a model stores."""
    model = ReportModel.load(trained.folder).to(choose_device(context.device))
    training = [study for study in studies if study.split == "train"]
    features = Features.of(model, training, context.workspace, cached=True)
    limit, min_count = model.settings.text.max_tokens, model.settings.text.min_count
    shared = _shared_sentences(training, min_count)
    lengths = [min(limit, len(words(study.report))) for study in studies if study.split == "val"]
    validation = ValidationLogits.load(reader.output.folder)
    expected_findings = across_views(validation.logits, validation.present).sigmoid().sum(dim=1).numpy()
    bank = PhraseBank(
        phrases=common_phrases([words(study.report)[:limit] for study in training], min_count),
        sampled_reports=_sampled_reports(model, features, training, reader, seed),
        normal_sentences=[one.text for one in shared if one.fits(())][:NORMAL_SENTENCES],
        finding_sentences=[one.text for one in shared if one.asserts and one.fits(one.asserts)],
        length=np.linalg.lstsq(np.vander(expected_findings, 2, increasing=True), lengths)[0].tolist(),
    )
    normal_report = Editor(bank).best_normal_report(fmean(lengths))
    bank = replace(bank, normal_report=normal_report, normal_sentences=bank.normal_sentences[:STORED_NORMAL_SENTENCES])
    return bank.to_json(model.vocabulary)


def _sampled_reports(
    model: ReportModel, features: Features, training: Sequence[Study], reader: TrainedReader, seed: int
) -> list[str]:
    """Each from one study's images and another's findings, so that it describes no patient."""
    torch.manual_seed(seed)
    shown = [training[index] for index in torch.randperm(len(training))[:SAMPLED_REPORTS]]
    features.prepare(shown)
    labels, limit = reader.training_labels(), model.settings.text.max_tokens
    prompts = torch.tensor([labels[study.id] for study in shown], device=features.device).roll(1, dims=0)
    return [
        model.vocabulary.decode(tokens)
        for batch, prompt in zip(in_batches(shown, DECODING_BATCH), prompts.split(DECODING_BATCH), strict=True)
        for tokens in sample(model.writer.transformer, *features(batch), prompt, max_tokens=limit)
    ]


def _shared_sentences(training: Sequence[Study], min_count: int) -> list[Sentence]:
    """The sentences that at least `min_count` reports have, the commonest first."""
    reports = (sentences(detokenise(tokenise(study.report))) for study in training)
    counts = Counter(sentence for report in reports for sentence in dict.fromkeys(report))
    return [sentence for sentence, count in counts.most_common() if count >= min_count]
