"""The decoder's draft of each report in a batch, prompted with the reader's findings if the model has a reader."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from glve_cedt.components.data.labels import PRESENT, not_absent
from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.assessment import Assessment, with_state
from glve_cedt.components.writer.model import Writer
from glve_cedt.models.decoding import beam_search


class Prompt(NamedTuple):
    findings: frozenset[str] = frozenset()  # to be stated
    expected_findings: float = 0.0  # the sum of the reader's probabilities

    @classmethod
    def of_report(cls, study: Study, known: Sequence[str]) -> "Prompt":
        """`known` are the findings that the writer has learned to word."""
        return cls(frozenset(not_absent(study.report_labels).intersection(known)))

    @classmethod
    def of(cls, assessment: Assessment, known: Sequence[str]) -> "Prompt":
        expected = sum(assessment[name]["probability"] or 0 for name in known)
        return cls(frozenset(with_state(assessment, PRESENT)).intersection(known), expected)

    def row(self, known: Sequence[str]) -> list[float]:
        return [float(name in self.findings) for name in known]


class Draft(NamedTuple):
    text: str
    findings: frozenset[str] = frozenset()  # as in its prompt
    expected_findings: float = 0.0


@torch.no_grad()
def draft_batch(writer: Writer, features: Tensor, mask: Tensor, prompts: Sequence[Prompt] = ()) -> list[Draft]:
    """A writer that has `findings` needs a prompt for each study."""
    if not writer.findings:
        return [Draft(text) for text in _decode(writer, features, mask, None)]
    has_normal_report = writer.phrase_bank and writer.phrase_bank.normal_report
    if has_normal_report and not any(prompt.findings for prompt in prompts):
        texts = [""] * len(features)  # the editor keeps only a draft's sentences on findings
    else:
        stated = torch.tensor([prompt.row(writer.findings) for prompt in prompts], device=features.device)
        texts = _decode(writer, features, mask, stated)
    return [Draft(text, prompt.findings, prompt.expected_findings) for text, prompt in zip(texts, prompts, strict=True)]


def _decode(writer: Writer, features: Tensor, mask: Tensor, prompt: Tensor | None) -> list[str]:
    tokens = beam_search(
        writer.network.transformer,
        features,
        mask,
        beams=writer.settings.decode.beams,
        max_tokens=writer.settings.text.max_tokens,
        min_tokens=writer.settings.decode.min_tokens,
        length_penalty=writer.settings.decode.length_penalty,
        prompt=prompt,
    )
    return [writer.vocabulary.decode(report) for report in tokens]
