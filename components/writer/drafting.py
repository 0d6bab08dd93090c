"""The decoder's prompt, and its drafts of whole reports in the conventional style."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from glve_cedt.components.data.labels import not_absent
from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.assessment import Assessment
from glve_cedt.components.text.certainty import Certainty
from glve_cedt.components.writer.editor.claims import Claims
from glve_cedt.components.writer.model import Writer
from glve_cedt.models.decoding import beam_search

PASSAGE_TOKENS = 20


class Prompt(NamedTuple):
    findings: frozenset[str] = frozenset()  # to be stated
    expected_findings: float = 0.0  # the sum of the reader's probabilities
    denied: frozenset[str] = frozenset()
    certainty: Certainty | None = None  # of a passage. None asks for a whole conventional report.

    @classmethod
    def of_report(cls, study: Study, known: Sequence[str]) -> "Prompt":
        """`known` are the findings that the writer has learned to word."""
        return cls(frozenset(not_absent(study.report_labels).intersection(known)))

    @classmethod
    def of(cls, assessment: Assessment, above_threshold: Collection[str], known: Sequence[str]) -> "Prompt":
        """For a conventional report."""
        claims = Claims.conventional(assessment, set(above_threshold).intersection(known))
        flat = [finding for finding in known if claims.stated.get(finding) == Certainty.CERTAIN]
        return cls(frozenset(flat), sum(assessment[name]["probability"] or 0 for name in known))

    def row(self, writer: Writer) -> list[float]:
        row = [name in self.findings for name in writer.findings]
        if writer.site_sentences is not None:
            row += [name in self.denied for name in writer.deniable]
            row += [level == self.certainty for level in Certainty]
        return list(map(float, row))


@torch.no_grad()
def draft_reports(writer: Writer, features: Tensor, mask: Tensor, prompts: Sequence[Prompt] = ()) -> list[str]:
    """In the conventional style. A writer that has `findings` needs a prompt for each study."""
    has_normal_report = writer.phrase_bank and writer.phrase_bank.normal_report
    if has_normal_report and not any(prompt.findings for prompt in prompts):
        return [""] * len(features)  # the editor keeps only a draft's sentences on findings
    settings = writer.settings
    return decode(writer, features, mask, prompts, settings.decode.min_tokens, settings.text.max_tokens)


def decode(
    writer: Writer, features: Tensor, mask: Tensor, prompts: Sequence[Prompt], min_tokens: int, max_tokens: int
) -> list[str]:
    rows = [prompt.row(writer) for prompt in prompts]
    tokens = beam_search(
        writer.transformer,
        features,
        mask,
        beams=writer.settings.decode.beams,
        max_tokens=max_tokens,
        min_tokens=min_tokens,
        length_penalty=writer.settings.decode.length_penalty,
        prompt=torch.tensor(rows, device=features.device) if writer.findings else None,
    )
    return [writer.vocabulary.decode(report) for report in tokens]
