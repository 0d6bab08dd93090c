"""The decoder's drafts for a batch of studies, prompted with the reader's states if the model has a reader.

A conventional report is drafted whole. A grounded one is drafted in passages of a sentence each.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from glve_cedt.components.data.labels import not_absent
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.assessment import Assessment
from glve_cedt.components.text.certainty import Certainty
from glve_cedt.components.text.sentences import RULED_OUT_BY
from glve_cedt.components.writer.editor.claims import Claims, broadened, broadest
from glve_cedt.components.writer.editor.editor import Editor
from glve_cedt.components.writer.editor.finding_names import REGIONS
from glve_cedt.components.writer.editor.site_sentences import has_own_wording
from glve_cedt.components.writer.model import Writer
from glve_cedt.models.decoding import beam_search

PASSAGE_TOKENS = 20
DENIED_TOGETHER = (
    {"cardiomegaly", "enlarged_cardiomediastinum"},
    RULED_OUT_BY["lungs"],
    {"pleural_effusion", "pneumothorax"},
    RULED_OUT_BY["bones"],
)
PASSAGES_AT_ONCE = 64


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
    return _decode(writer, features, mask, prompts, settings.decode.min_tokens, settings.text.max_tokens)


@torch.no_grad()
def draft_passages(
    writer: Writer, editor: Editor, features: Tensor, mask: Tensor, claims: Sequence[Claims]
) -> list[str]:
    """In the grounded style. A finding that the editor misses in a first draft is asked for again, alone."""
    drafts = [""] * len(claims)

    def add(requests: Sequence[tuple[int, Prompt]]) -> None:
        for batch in in_batches(requests, PASSAGES_AT_ONCE):
            rows, prompts = [row for row, _ in batch], [prompt for _, prompt in batch]
            passages = _decode(writer, features[rows], mask[rows], prompts, 1, PASSAGE_TOKENS)
            for row, passage in zip(rows, passages, strict=True):
                drafts[row] += f" {passage}"

    first = [(row, prompt) for row, study in enumerate(claims) for prompt in _first_prompts(writer, study)]
    add(first)
    second = [
        (row, prompt)
        for row, study in enumerate(claims)
        for finding in _worth_asking(editor.check(drafts[row], study)[1], study)
        for prompt in _prompt_for(writer, study, [finding])
    ]
    asked = set(first)
    add([request for request in second if request not in asked])
    return drafts


def _worth_asking(missing: set[str], claims: Claims) -> list[str]:
    return [*sorted(missing & claims.stated.keys()), *broadest(sorted(missing - claims.stated.keys()))]


def _first_prompts(writer: Writer, claims: Claims) -> Iterator[Prompt]:
    for together in DENIED_TOGETHER:
        denied = together & (claims.deniable or set())
        if denied & claims.required:
            yield from _prompt_for(writer, claims, denied)
    for group in (group for region in REGIONS for group in region.groups):
        for level in Certainty:
            yield from _prompt_for(writer, claims, [name for name in group if claims.stated.get(name) == level])


def _prompt_for(writer: Writer, claims: Claims, findings: Collection[str]) -> Iterator[Prompt]:
    """The findings are all deniable, or all stated equally surely. There is no prompt if the writer knows none."""
    if levels := [claims.stated[finding] for finding in findings if finding in claims.stated]:
        known = frozenset(broadened(findings).intersection(writer.findings))
        if known and has_own_wording(known):
            yield Prompt(known, certainty=levels[0])
    elif denied := frozenset(findings).intersection(writer.deniable):
        yield Prompt(denied=denied, certainty=Certainty.CERTAIN)


def _decode(
    writer: Writer, features: Tensor, mask: Tensor, prompts: Sequence[Prompt], min_tokens: int, max_tokens: int
) -> list[str]:
    rows = [prompt.row(writer) for prompt in prompts]
    tokens = beam_search(
        writer.network.transformer,
        features,
        mask,
        beams=writer.settings.decode.beams,
        max_tokens=max_tokens,
        min_tokens=min_tokens,
        length_penalty=writer.settings.decode.length_penalty,
        prompt=torch.tensor(rows, device=features.device) if writer.findings else None,
    )
    return [writer.vocabulary.decode(report) for report in tokens]
