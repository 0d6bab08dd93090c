"""Drafting the grounded style: a passage of one sentence for each group of findings that is stated or denied."""

from collections.abc import Collection, Iterator, Sequence

import torch
from torch import Tensor

from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.text.certainty import Certainty
from glve_cedt.components.text.finding_names import REGIONS, broadest
from glve_cedt.components.text.labeller.anatomy import RULED_OUT_BY
from glve_cedt.components.writer.drafting import PASSAGE_TOKENS, Prompt, decode
from glve_cedt.components.writer.editor.claims import Claims, broadened
from glve_cedt.components.writer.editor.editor import Editor
from glve_cedt.components.writer.editor.site_sentences import has_own_wording
from glve_cedt.components.writer.model import Writer

DENIED_TOGETHER = (
    {"cardiomegaly", "enlarged_cardiomediastinum"},
    RULED_OUT_BY["lungs"],
    {"pleural_effusion", "pneumothorax"},
    RULED_OUT_BY["bones"],
)
PASSAGES_AT_ONCE = 64


@torch.no_grad()
def draft_passages(
    writer: Writer, editor: Editor, features: Tensor, mask: Tensor, claims: Sequence[Claims]
) -> list[str]:
    """A finding that the editor misses in a first draft is asked for again, alone."""
    drafts = [""] * len(claims)

    def add(requests: Sequence[tuple[int, Prompt]]) -> None:
        for batch in in_batches(requests, PASSAGES_AT_ONCE):
            rows, prompts = [row for row, _ in batch], [prompt for _, prompt in batch]
            passages = decode(writer, features[rows], mask[rows], prompts, 1, PASSAGE_TOKENS)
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
