"""The last step of a `guided` model: when to state each finding, and the bank that its drafts are edited by.

It trains nothing, so another `findings.rate` costs no training.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from glve_cedt.components.data.batches import in_batches
from glve_cedt.components.data.images.pixels import Pixels
from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.calibration import thresholds
from glve_cedt.components.reader.validation import ValidationLogits
from glve_cedt.components.text.protocols import words
from glve_cedt.components.text.sentences import Sentence, sentences
from glve_cedt.components.text.tokeniser import detokenise, tokenise
from glve_cedt.components.writer.editor import Editor
from glve_cedt.components.writer.features import Features
from glve_cedt.components.writer.generation import BATCH
from glve_cedt.components.writer.model import ReportModel
from glve_cedt.components.writer.phrase_bank import PhraseBank, common_phrases
from glve_cedt.infra.config.settings import FindingSettings
from glve_cedt.models.reader import across_views
from glve_cedt.models.sampling import sample

STOCK_REPORTS = 256
FILLERS = 150  # for the normal report
KEPT_FILLERS = 60  # for each study's, which a user waits for


def guide(
    trained: Path,
    tuned: Path,
    studies: Sequence[Study],
    pixels: Pixels,
    settings: FindingSettings,
    *,
    seed: int,
    device: torch.device,
    cache: Path,
    output: Path,
) -> None:
    """Write the model of the folder `trained` to `output`, with `settings` applied."""
    model, record = ReportModel.load(trained), ValidationLogits.load(tuned)
    model.network.thresholds = thresholds(record, settings)
    model.network.to(device)
    bank = _stock(model, Features(model, pixels, cache), studies, record, seed) if settings.consensus else None
    replace(model, settings=model.settings.model_copy(update={"findings": settings}), stock=bank).save(output)


def _stock(
    model: ReportModel, features: Features, studies: Sequence[Study], record: ValidationLogits, seed: int
) -> PhraseBank:
    training = [study for study in studies if study.split == "train"]
    limit, min_count = model.settings.text.max_tokens, model.settings.text.min_count
    shared = _shared_sentences(training, min_count)
    lengths = [min(limit, len(words(study.report))) for study in studies if study.split == "val"]
    expected = across_views(record.logits, record.present).sigmoid().sum(dim=1).numpy()
    bank = PhraseBank(
        phrases=common_phrases([words(study.report)[:limit] for study in training], min_count),
        sampled_reports=_drawn_reports(model, features, training, seed),
        normal_sentences=[sentence.text for sentence in shared if sentence.fits(())][:FILLERS],
        finding_sentences=[
            sentence.text for sentence in shared if sentence.asserts and sentence.fits(sentence.asserts)
        ],
        length=np.linalg.lstsq(np.vander(expected, 2, increasing=True), lengths)[0].tolist(),
    )
    normal = Editor(bank).best_normal_report(fmean(lengths))
    return replace(bank, normal_report=normal, normal_sentences=bank.normal_sentences[:KEPT_FILLERS])


def _drawn_reports(model: ReportModel, features: Features, training: Sequence[Study], seed: int) -> list[str]:
    """Each from one study's images and another's findings, so that it describes no patient."""
    torch.manual_seed(seed)
    shown = [training[index] for index in torch.randperm(len(training))[:STOCK_REPORTS]]
    features.prepare(shown)
    prompts, limit = model.prompt(shown).roll(1, dims=0), model.settings.text.max_tokens
    return [
        model.vocabulary.decode(tokens)
        for batch, prompt in zip(in_batches(shown, BATCH), prompts.split(BATCH), strict=True)
        for tokens in sample(model.network.transformer, *features(batch), prompt, max_tokens=limit)
    ]


def _shared_sentences(training: Sequence[Study], min_count: int) -> list[Sentence]:
    """The commonest first."""
    reports = (sentences(detokenise(tokenise(study.report))) for study in training)
    counts = Counter(sentence for report in reports for sentence in dict.fromkeys(report))
    return [sentence for sentence, count in counts.most_common() if count >= min_count]
