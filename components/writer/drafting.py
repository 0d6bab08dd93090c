"""The decoder's draft of each report in a batch, prompted with the reader's findings if the model has a reader."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from glve_cedt.components.inference.format_2 import read_linearly
from glve_cedt.components.writer.model import Writer
from glve_cedt.components.writer.prompts import Prompt
from glve_cedt.models.decoding import beam_search


class Draft(NamedTuple):
    text: str
    findings: frozenset[str] = frozenset()  # as in its prompt
    expected_findings: float = 0.0


@torch.no_grad()
def draft_batch(model: Writer, features: Tensor, mask: Tensor, prompts: Sequence[Prompt] = ()) -> list[Draft]:
    """A model with `findings` needs `prompts`, unless it has a linear reader of its own."""
    if not model.findings:
        return [Draft(text) for text in _decode(model, features, mask, None)]
    prompts = prompts or read_linearly(model, features, mask)[0]
    # The editor keeps only a draft's sentences on findings, so a batch without any findings needs no decoding.
    skip = model.phrase_bank and model.phrase_bank.normal_report and not any(one.findings for one in prompts)
    stated = torch.tensor([one.row(model.findings) for one in prompts], device=features.device)
    texts = [""] * len(features) if skip else _decode(model, features, mask, stated)
    return [Draft(text, *prompt) for text, prompt in zip(texts, prompts, strict=True)]


def _decode(model: Writer, features: Tensor, mask: Tensor, prompt: Tensor | None) -> list[str]:
    tokens = beam_search(
        model.network.transformer,
        features,
        mask,
        beams=model.settings.decode.beams,
        max_tokens=model.settings.text.max_tokens,
        min_tokens=model.settings.decode.min_tokens,
        length_penalty=model.settings.decode.length_penalty,
        prompt=prompt,
    )
    return [model.vocabulary.decode(report) for report in tokens]
