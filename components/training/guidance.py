"""The last step of a `guided` model: when to state each finding, and the stock that its drafts are edited by.

It trains nothing, so another `findings.rate` costs no training.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from glve_cedt.components.data.pixels import Pixels
from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.protocol import words
from glve_cedt.components.training.calibration import thresholds
from glve_cedt.components.training.consensus import Editor, Stock
from glve_cedt.components.training.features import Features
from glve_cedt.components.training.finding_record import FindingRecord
from glve_cedt.components.training.generation import BATCH
from glve_cedt.components.training.inputs import in_batches
from glve_cedt.components.training.report_model import ReportModel
from glve_cedt.components.training.sentences import sentences
from glve_cedt.components.training.tokeniser import detokenise, tokenise
from glve_cedt.infra.settings import FindingSettings
from glve_cedt.models.findings import across_views
from glve_cedt.models.sampling import sample

STOCK_REPORTS = 2_048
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
    model, record = ReportModel.load(trained), FindingRecord.load(tuned)
    model.network.thresholds = thresholds(record, settings)
    model.network.to(device)
    stock = _stock(model, Features(model, pixels, cache), studies, record, seed) if settings.consensus else None
    replace(model, settings=model.settings.model_copy(update={"findings": settings}), stock=stock).save(output)


def _stock(model: ReportModel, features: Features, studies: Sequence[Study], record: FindingRecord, seed: int) -> Stock:
    training = [study for study in studies if study.split == "train"]
    limit = model.settings.text.max_tokens
    lengths = [min(limit, len(words(study.report))) for study in studies if study.split == "val"]
    expected = across_views(record.logits, record.present).sigmoid().sum(dim=1).numpy()
    stock = Stock(
        reports=_drawn_reports(model, features, training, seed),
        fillers=_fillers(model, training),
        length=np.linalg.lstsq(np.vander(expected, 2, increasing=True), lengths)[0].tolist(),
    )
    return replace(stock, normal=Editor(stock).best_normal_report(), fillers=stock.fillers[:KEPT_FILLERS])


def _drawn_reports(model: ReportModel, features: Features, training: Sequence[Study], seed: int) -> list[str]:
    """Each from one study's images and another's findings, so that it describes no patient."""
    torch.manual_seed(seed)
    shown = [training[index] for index in torch.randperm(len(training))[:STOCK_REPORTS]]
    features.prepare(shown)
    prompts, limit = model.prompt(shown).roll(1, dims=0), model.settings.text.max_tokens
    return [
        model.vocabulary.decode(tokens)
        for batch, prompt in zip(in_batches(shown, BATCH), prompts.split(BATCH), strict=True)
        for tokens in sample(model.network.transformer, *features(batch), prompt, max_tokens=limit, temperature=1)
    ]


def _fillers(model: ReportModel, training: Sequence[Study]) -> list[str]:
    """From real reports, since the decoder's rarer sentences can be garbled."""
    reports = (sentences(detokenise(tokenise(study.report))) for study in training)
    counts = Counter(sentence for report in reports for sentence in dict.fromkeys(report) if sentence.fits(()))
    return [sentence.text for sentence, count in counts.most_common(FILLERS) if count >= model.settings.text.min_count]
