"""Drafts for many studies. Without a phrase bank to edit them by, they are the reports."""

from collections.abc import Sequence
from dataclasses import dataclass

from glve_cedt.components.data.records import Study
from glve_cedt.components.data.tables.report_output import write_reports
from glve_cedt.components.reader.assessment import Assessment
from glve_cedt.components.writer.drafting import Draft, draft_batch
from glve_cedt.components.writer.features import FOR_SCORING, Features
from glve_cedt.components.writer.model import Writer
from glve_cedt.components.writer.prompts import Prompt
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.steps.context import Artifact, StepContext

REPORTS_FILE = "reports.csv"


@dataclass(frozen=True)
class Drafts:
    by_study: dict[str, Draft]
    need_editing: bool


def generate(
    stored: Artifact,
    studies: Sequence[Study],
    assessments: Sequence[Assessment],
    cache_features: bool,
    *,
    context: StepContext,
) -> Drafts:
    """`assessments` are the reader's, if there is one. Unless the drafts need editing, the output is REPORTS_FILE."""
    model = Writer.load(stored.folder).to(choose_device(context.device))
    features = Features(model, studies, context.workspace, FOR_SCORING if cache_features else None)
    drafts = draft_studies(model, features, studies, [Prompt.of(one, model.findings) for one in assessments])
    if not model.phrase_bank:
        write_reports(context.output / REPORTS_FILE, {id: draft.text for id, draft in drafts.items()})
    return Drafts(drafts, need_editing=bool(model.phrase_bank))


def draft_studies(
    model: Writer, features: Features, studies: Sequence[Study], prompts: Sequence[Prompt]
) -> dict[str, Draft]:
    drafts: list[Draft] = []
    for cells, mask in features.of(studies, "Writing reports"):
        drafts += draft_batch(model, cells, mask, prompts[len(drafts) : len(drafts) + len(cells)])
    return {study.id: draft for study, draft in zip(studies, drafts, strict=True)}
