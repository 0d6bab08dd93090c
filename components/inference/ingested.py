"""What a finished model says of many ingested studies, for the gate and for audits."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from glve_cedt.components.data.images.batches import inference_batch
from glve_cedt.components.data.images.pixels import cache_pixels
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import Study
from glve_cedt.components.data.tables.report_output import write_reports
from glve_cedt.components.inference.checking import is_checked
from glve_cedt.components.inference.format_2 import read_linearly
from glve_cedt.components.inference.grounded_report import GROUNDED, grounded_report
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.reader.assessment import Assessment
from glve_cedt.components.reader.ingested import read_with
from glve_cedt.components.reader.input_check.model import InputFaults
from glve_cedt.components.reader.model import Reader
from glve_cedt.components.writer.drafting import Draft, draft_batch
from glve_cedt.components.writer.editing import final_reports
from glve_cedt.components.writer.features import Features
from glve_cedt.components.writer.generation import REPORTS_FILE, draft_studies
from glve_cedt.components.writer.model import Writer
from glve_cedt.components.writer.prompts import Prompt
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.progress import track
from glve_cedt.infra.steps.context import Artifact, StepContext
from glve_cedt.infra.storage.workspace import Workspace


@dataclass(frozen=True)
class Answers:
    """By the studies' ids."""

    style: str
    reports: dict[str, str]
    assessments: dict[str, dict[str, Any]] = field(default_factory=dict)  # none, from a model without a reader


def answer_stored(model: Artifact, studies: Sequence[Study], style: str, *, context: StepContext) -> Answers:
    """The step's output is REPORTS_FILE."""
    answers = answer(Predictor(model.folder).with_options(style), studies, context.workspace, context.device)
    write_reports(context.output / REPORTS_FILE, answers.reports)
    return answers


def answer(predictor: Predictor, studies: Sequence[Study], workspace: Workspace, device: str) -> Answers:
    ids, assessments = [study.id for study in studies], []
    if reader := predictor.reader:
        outputs = read_with(reader.ensemble, studies, workspace, device)
        assessments = reader.description.calibration.assess(outputs.mean_logits, outputs.present).each()
    if predictor.style == GROUNDED:
        reports = dict(zip(ids, map(grounded_report, assessments), strict=True))
    else:
        assert predictor.model
        model = predictor.model.to(choose_device(device))
        features = Features(model, studies, workspace, cached_as=None)
        if model.linear_reader:
            drafts, assessments = _read_and_draft(model, features, studies)
        else:
            drafts = draft_studies(model, features, studies, [Prompt.of(one, model.findings) for one in assessments])
        reports = final_reports(model, drafts)
    return Answers(predictor.style, reports, dict(zip(ids, assessments, strict=False)))


def check_inputs(stored: Artifact, studies: Sequence[Study], *, context: StepContext) -> dict[str, list[str]]:
    """By study, the fields of the reader's `InputFaults` that hold for any of its images."""
    reader, device = Reader(stored.folder), choose_device("cpu")
    images = [(study.id, image) for study in studies for image in study.images if is_checked(reader, image.view)]
    pixels = cache_pixels((image for _, image in images), reader.input_check.layout.backbone.resize, context.workspace)
    batches, found = in_batches(images, inference_batch(device)), dict[str, set[str]]()
    for batch in track(batches, "Checking the images", len(batches)):
        judgements = reader.input_check.judge([pixels[image.sha256] for _, image in batch])
        for (id, _), judgement in zip(batch, judgements, strict=True):
            found.setdefault(id, set()).update(name for name in InputFaults._fields if getattr(judgement, name))
    return {id: sorted(names) for id, names in found.items() if names}


def _read_and_draft(
    model: Writer, features: Features, studies: Sequence[Study]
) -> tuple[dict[str, Draft], list[Assessment]]:
    """A model of format 2 assesses the studies from the writer's own features."""
    drafts: list[Draft] = []
    assessments: list[Assessment] = []
    for cells, mask in features.of(studies, "Writing reports"):
        prompts, own = read_linearly(model, cells, mask)
        drafts += draft_batch(model, cells, mask, prompts)
        assessments += own
    return {study.id: draft for study, draft in zip(studies, drafts, strict=True)}, assessments
