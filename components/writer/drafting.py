"""The decoder's draft of each report in a batch, prompted with the reader's findings if the model has a reader."""

from itertools import compress
from typing import NamedTuple

import torch
from torch import Tensor

from glve_cedt.components.writer.model import ReportModel
from glve_cedt.models.beam_search import beam_search


class Draft(NamedTuple):
    text: str
    findings: frozenset[str] = frozenset()  # those that the reader states
    expected_findings: float = 0.0  # the sum of the reader's probabilities


@torch.no_grad()
def draft_batch(model: ReportModel, features: Tensor, mask: Tensor) -> list[Draft]:
    if not model.reader:
        return [Draft(text) for text in _decode(model, features, mask, None)]
    logits, stated = model.read(features, mask)
    # The editor keeps only a draft's sentences on findings, so a batch without any findings needs no decoding.
    skip = model.phrase_bank and model.phrase_bank.normal_report and not stated.any()
    texts = [""] * len(features) if skip else _decode(model, features, mask, stated)
    return [
        Draft(text, frozenset(compress(model.reader.findings, row)), expected)
        for text, row, expected in zip(texts, stated.tolist(), logits.sigmoid().sum(dim=1).tolist(), strict=True)
    ]


def _decode(model: ReportModel, features: Tensor, mask: Tensor, prompt: Tensor | None) -> list[str]:
    tokens = beam_search(
        model.writer.transformer,
        features,
        mask,
        beams=model.settings.decode.beams,
        max_tokens=model.settings.text.max_tokens,
        min_tokens=model.settings.decode.min_tokens,
        length_penalty=model.settings.decode.length_penalty,
        prompt=prompt,
    )
    return [model.vocabulary.decode(report) for report in tokens]
