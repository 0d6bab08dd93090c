"""Giving assessed studies their reports, in either style."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from torch import Tensor

from glve_cedt.components.inference.prediction import Prediction
from glve_cedt.components.inference.report_form import (
    NOTHING_DECIDED,
    Sections,
    grounded_sections,
    unread_sections,
    whole_text,
)
from glve_cedt.components.inference.stored_model import StoredModel
from glve_cedt.components.writer.drafting import Prompt, draft_reports
from glve_cedt.components.writer.editor.claims import Claims
from glve_cedt.components.writer.editor.editor import Editor
from glve_cedt.components.writer.grounded_drafting import draft_passages

WriterInput = tuple[Tensor, Tensor]  # GLVE's features for a batch, and their mask


class Assessed(NamedTuple):
    """A prediction that still lacks its report, and what else the reader says for that."""

    prediction: Prediction
    above_threshold: frozenset[str] = frozenset()  # the conventional style's own
    places: Mapping[str, str] = {}
    age_checked: bool = False


def grounded_reports(model: StoredModel, studies: Sequence[Assessed], images: WriterInput | None) -> list[Prediction]:
    """Without `images` there is no draft, and all the sentences are fixed ones."""
    claims = [Claims.grounded(study.prediction.assessment) for study in studies]
    editor = model.editor if images else Editor()
    drafts = draft_passages(model.writer, editor, *images, claims) if images else [""] * len(studies)
    predictions = []
    for (prediction, _, places, age_checked), allowed, draft in zip(studies, claims, drafts, strict=True):
        edited = editor.edit(draft, allowed, places)
        if prediction.unread:
            sections = unread_sections(prediction.unread)
        else:
            sections = grounded_sections(edited.text, prediction.assessment, places, age_checked)
        drafted = edited.drafted if images else None
        report = whole_text(sections, prediction.states)
        predictions.append(replace(prediction, report=report, sections=sections, drafted=drafted))
    return predictions


def conventional_reports(model: StoredModel, studies: Sequence[Assessed], images: WriterInput) -> list[Prediction]:
    """A model without a reader has no claims to edit by, so its drafts are its reports."""
    writer = model.writer
    prompts = [Prompt.of(study.prediction.assessment, study.above_threshold, writer.findings) for study in studies]
    section: Literal["findings", "impression"] = (
        "impression" if writer.settings.text.section == "impression" else "findings"
    )
    predictions = []
    for study, prompt, draft in zip(studies, prompts, draft_reports(writer, *images, prompts), strict=True):
        prediction, report = study.prediction, draft
        if prediction.unread:
            report = unread_sections(prediction.unread)["impression"]
        elif prediction.states:
            claims = Claims.conventional(prediction.assessment, prompt.findings)
            edited = model.editor.edit(draft, claims, expected_findings=prompt.expected_findings)
            report = edited.text or NOTHING_DECIDED
        sections = Sections(findings="", impression="", limits="")
        sections[section] = report
        predictions.append(replace(prediction, report=report, sections=sections))
    return predictions
