"""The predictor: from studies to predictions. Every use of a model comes here, so all give the same answer.

The reader assesses the studies, the writer drafts their reports, and the editor fits each draft to the assessment. The
grounded style is drafted in passages of one sentence, one for each group of findings that is stated or denied.
"""

import copy
import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from glve_cedt.components.data.images.loading import ImageSource
from glve_cedt.components.data.images.views import check_image_count
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.inference.prediction import (
    CONVENTIONAL,
    GROUNDED,
    NOTHING_DECIDED,
    STYLES,
    WHY_UNREAD,
    Prediction,
    Sections,
    grounded_sections,
    unread_sections,
    whole_text,
)
from glve_cedt.components.inference.probe import check_probe
from glve_cedt.components.inference.stored_model import (
    PreparedBatch,
    Reading,
    StoredModel,
    StudySource,
    WriterInput,
    folder_name,
)
from glve_cedt.components.inference.study_images import Decoder, GivenImage, PreparedStudy, prepare_study
from glve_cedt.components.reader.ensemble import Outputs
from glve_cedt.components.text.finding_names import REGIONS, broadest
from glve_cedt.components.text.labeller.anatomy import RULED_OUT_BY
from glve_cedt.components.text.sentences import Certainty
from glve_cedt.components.writer.editor import Editor
from glve_cedt.components.writer.model import PASSAGE_TOKENS, Prompt, Writer, decode, draft_reports
from glve_cedt.components.writer.site_sentences import has_own_wording
from glve_cedt.components.writer.statements import Claims, broadened
from glve_cedt.infra.errors import InputError, one_of

DENIED_TOGETHER = (
    {"cardiomegaly", "enlarged_cardiomediastinum"},
    RULED_OUT_BY["lungs"],
    {"pleural_effusion", "pneumothorax"},
    RULED_OUT_BY["bones"],
)
PASSAGES_AT_ONCE = 64

Result = TypeVar("Result")

log = logging.getLogger(__name__)


class Assessed(NamedTuple):
    """A prediction that still lacks its report, and what else the reader says for that."""

    prediction: Prediction
    above_threshold: frozenset[str] = frozenset()  # the conventional style's own
    places: Mapping[str, str] = {}
    age_checked: bool = False


class Predictor:
    """It loads and runs only the networks that an answer needs. Threads may share it."""

    def __init__(self, folder: Path, name: str | None = None, device: str = "auto") -> None:
        self.model = StoredModel(folder, device)
        self.name, self.synthetic = name or folder_name(folder), self.model.synthetic
        self.styles = self.model.styles
        self.style, self.input_check = self.styles[0], True

    def with_options(self, style: str | None = None, input_check: bool | None = None) -> Self:
        """The same model, with another style or with the input check on or off."""
        other = copy.copy(self)
        other.style = one_of(style, STYLES, "style") if style else self.style
        other.input_check = self.input_check if input_check is None else input_check
        if other.style not in self.styles:
            lacks = "calibrated reader" if other.style == GROUNDED else "writer"
            raise InputError(f"{self.name} has no {lacks}, so its only style is {self.style}.")
        return other

    def load_networks(self, with_crops: bool = True) -> list[nn.Module]:
        """Load and return the networks that `read_batch` needs, so that a model is refused before any study.

        With `with_crops`, those are all of the model's networks.
        """
        check_probe(self.model, self.name)
        return self.model.networks(with_writer=self._runs_writer(with_crops))

    def report(
        self, *images: ImageSource, frontal: ImageSource | None = None, lateral: ImageSource | None = None
    ) -> str:
        """The report for a frontal image, a lateral one or both. The view of unnamed images is found out."""
        prediction = self.read_study(_given(images, frontal, lateral), with_crops=False)
        for warning in prediction.warnings:
            log.warning(warning)
        return prediction.report

    def read(
        self, *images: ImageSource, frontal: ImageSource | None = None, lateral: ImageSource | None = None
    ) -> Prediction:
        """The report, each finding's probability and state, and where the model looked."""
        return self.read_study(_given(images, frontal, lateral))

    def read_study(self, given: Sequence[GivenImage], with_crops: bool = True) -> Prediction:
        return self.read_batch([self.prepare(given)], with_crops)[0]

    def prepare(self, given: Sequence[GivenImage]) -> PreparedStudy:
        """Decode and check a study's images. Only these two can refuse a study."""
        [study] = self.check([self.decoder(given)])
        if isinstance(study, InputError):
            raise study
        return study

    @property
    def decoder(self) -> Decoder:
        """It holds no network, so other processes can run it."""
        return partial(prepare_study, sides=self.model.image_sides, refuse=self.input_check)

    def check(self, studies: Sequence[PreparedStudy]) -> Sequence[PreparedStudy | InputError]:
        """Apply the input check to decoded studies."""
        return self.model.reader.check_studies(studies, refuse=self.input_check) if self.model.reader else studies

    def read_decoded(
        self, studies: Sequence[PreparedStudy | InputError], with_crops: bool
    ) -> list[Prediction | InputError]:
        """Check and read them. A bad study has its error in the place of a prediction."""
        return _for_the_sound(partial(self.read_batch, with_crops=with_crops), _for_the_sound(self.check, studies))

    @torch.no_grad()
    def read_batch(self, studies: Sequence[PreparedStudy], with_crops: bool) -> list[Prediction]:
        """With `with_crops`, the views show what the writer attends to, even if it drafts no report."""
        batch = PreparedBatch(self.model, studies)
        predictions = self.answer(batch)
        views = batch.views(with_writer=self._runs_writer(with_crops))
        return [
            replace(prediction, warnings=study.warnings + prediction.warnings, views=study_views, maps=maps)
            for prediction, study, study_views, maps in zip(predictions, studies, views, batch.maps(), strict=True)
        ]

    @torch.no_grad()
    def answer(self, studies: StudySource) -> list[Prediction]:
        check_probe(self.model, self.name)
        reading = self.model.read(studies)
        assessed = self._assess(studies, reading)
        if not self.model.drafts(self.style):
            return grounded_reports(self.model, assessed, None)
        write = grounded_reports if self.style == GROUNDED else conventional_reports
        written: list[Prediction] = []
        for images in reading.writer_inputs:
            written += write(self.model, assessed[len(written) : len(written) + len(images[0])], images)
        return written

    def document(self, prediction: Prediction, sources: Sequence[str]) -> dict[str, Any]:
        """The JSON of `glve predict` and `glve serve`. `sources` names the images that were given."""
        views = [{"view": view.view, "source": sources[view.position], "crop": view.crop} for view in prediction.views]
        return prediction.to_json() | {"synthetic": self.synthetic, "views": views}

    def _runs_writer(self, with_crops: bool) -> bool:
        return self.model.drafts(self.style) or (with_crops and CONVENTIONAL in self.styles)

    def _assess(self, studies: StudySource, reading: Reading) -> list[Assessed]:
        assessed = list(map(Assessed, map(self._empty_prediction, studies.ids, studies.present)))
        if reading.outputs:
            assessed = self._screened(assessed, studies, reading.outputs)
        if not reading.assessments:
            return assessed
        assessments = reading.assessments.without(np.array([bool(study.prediction.unread) for study in assessed]))
        for row, (probabilities, states) in enumerate(assessments.by_study()):
            prediction = replace(
                assessed[row].prediction,
                probabilities=probabilities,
                states=states,
                unverified=list(compress(assessments.findings, assessments.unverified[row])),
                withheld=reading.withheld(probabilities, states),
            )
            above_threshold = assessments.conventional_findings(row)
            assessed[row] = assessed[row]._replace(prediction=prediction, above_threshold=above_threshold)
        return assessed

    def _screened(self, assessed: Sequence[Assessed], studies: StudySource, outputs: Outputs) -> list[Assessed]:
        """With the reader's features and places, and its reasons for leaving a study unread."""
        reader, screened = self.model.reader, []
        assert reader
        faults = studies.faults() if self.input_check else [()] * len(assessed)
        for row, (study, found, age) in enumerate(zip(assessed, faults, studies.ages, strict=True)):
            reasons = {*found, *study.prediction.unread}
            age_warnings = reader.age_warnings(age)
            if age_warnings and self.input_check:
                reasons.add("age")
            prediction = replace(
                study.prediction,
                features=outputs.features[row],
                unread=[reason for reason in WHY_UNREAD if reason in reasons],
                warnings=study.prediction.warnings + age_warnings,
            )
            age_checked = self.input_check and age is not None and reader.description.ages is not None
            places = reader.description.places(outputs.peaks[row]) if outputs.present[row, 0] else {}
            screened.append(Assessed(prediction, places=places, age_checked=age_checked))
        return screened

    def _empty_prediction(self, id: str, present: np.ndarray) -> Prediction:
        """The study is marked as unread if the model was validated on none of its views."""
        prediction = Prediction(id, self.name, self.style)
        views, tested = list(compress(VIEWS, present)), self.model.tested_views
        given = " and ".join(views)
        if tested is None or given in tested:
            return prediction
        used = [view for view in views if view in tested]
        outcome = f"its findings come from the {used[0]} view alone" if used else "the study was not read"
        warning = f"This model was not validated on {given} studies, so {outcome}."
        return replace(prediction, warnings=[warning], unread=[] if used else ["views"])


def _given(images: Sequence[ImageSource], frontal: ImageSource | None, lateral: ImageSource | None) -> list[GivenImage]:
    named = {"frontal": frontal, "lateral": lateral}
    given = [*map(GivenImage, images), *(GivenImage(image, view) for view, image in named.items() if image is not None)]
    check_image_count(len(given))
    return given


def _for_the_sound(
    work: Callable[[list[PreparedStudy]], Sequence[Result]], studies: Sequence[PreparedStudy | InputError]
) -> list[Result | InputError]:
    """Do the work on all the studies at once, and leave each error in its place."""
    sound = [study for study in studies if isinstance(study, PreparedStudy)]
    results = iter(work(sound) if sound else ())
    return [study if isinstance(study, InputError) else next(results) for study in studies]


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
        report = whole_text(sections, prediction.states, prediction.unread)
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
