"""A stored model, and running its networks on studies that were given as image files.

It has a reader, a writer or both, and lies in a step's output, a registered version or an export.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from glve_cedt.components.data.images.batches import inference_batch, whole
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import PRESENT, VIEWS
from glve_cedt.components.inference.prediction import CONVENTIONAL, GROUNDED, View
from glve_cedt.components.inference.study_images import ChosenImage, NotAChest, PreparedStudy, refused_or_warned
from glve_cedt.components.reader.assessment import (
    INDETERMINATE,
    NOT_ASSESSED,
    Assessments,
    Probabilities,
    States,
    assessed_names,
)
from glve_cedt.components.reader.description import READER_FILE, READER_FOLDER, ReaderDescription
from glve_cedt.components.reader.ensemble import FILES as ENSEMBLE_FILES
from glve_cedt.components.reader.ensemble import Ensemble, Outputs, first_images, read_spec
from glve_cedt.components.reader.input_check import InputCheck, InputFaults
from glve_cedt.components.reader.localisation import Bounds
from glve_cedt.components.reader.old_formats import WITH_A_LINEAR_READER, LinearReader
from glve_cedt.components.writer.editor import Editor
from glve_cedt.components.writer.model import DESCRIPTION_FILE, Writer, WriterDescription
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.descriptions import checked
from glve_cedt.infra.storage.files import digest
from glve_cedt.infra.storage.tensors import WEIGHTS_FILE, read_tensors
from glve_cedt.models.glve import Extraction, Glve, join_views

CARD_FILE = "MODEL_CARD.md"  # in an exported folder, under the version's name as its title
WARNINGS = {
    "turned": "{} looks turned on its side or upside down. Set it upright.",
    "inverted": "{} looks inverted, with black bones. Invert it.",
    "unfamiliar": "{} is unlike the model's training films, so its probabilities may not hold.",
}

WriterInput = tuple[Tensor, Tensor]  # GLVE's features for a batch, and their mask


class StudySource(Protocol):
    """Studies that can be put through the image networks: given files, or ingested studies and their caches."""

    ids: list[str]
    present: np.ndarray  # [studies, views]
    ages: list[float | None]  # in years, as stated

    def faults(self) -> Sequence[Collection[str]]:
        """For each study, what the input check finds in its images, as fields of InputFaults."""

    def reader_outputs(self) -> Outputs: ...

    def writer_inputs(self) -> Iterator[WriterInput]:
        """No network runs until a batch is taken."""


class Reading(NamedTuple):
    """What a model's image networks make of some studies."""

    writer_inputs: Iterable[WriterInput]
    assessments: Assessments | None = None
    outputs: Outputs | None = None  # a calibrated reader's
    withheld: Callable[[Probabilities, States], list[str]] = lambda *_: []


class Reader:
    """A calibrated reader. Each of its networks is loaded when it is first used."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self.folder, self.device = folder, device
        self.description = ReaderDescription.load(folder)

    @cached_property
    def ensemble(self) -> Ensemble:
        ensemble = Ensemble.load(self.folder)
        ensemble.network.to(self.device)
        return ensemble

    @cached_property
    def input_check(self) -> InputCheck:
        check = InputCheck.load(self.folder)
        check.backbone.to(self.device)  # the rest is small, and runs on the CPU
        return check

    def checks(self, view: str) -> bool:
        """A view that the reader never reads is not checked: the check has seen no chest in that view."""
        tested = self.description.calibration.tested_views
        return view in tested or not tested

    def check_studies(self, studies: Sequence[PreparedStudy], refuse: bool) -> list[PreparedStudy | InputError]:
        """Each study with its warnings. With `refuse`, one with an image that is no chest X-ray gives an error."""
        checked = [[image for image in study.images if self.checks(image.view)] for study in studies]
        squares = [image.squares[self.input_check.spec.backbone.resize] for images in checked for image in images]
        batches = in_batches(squares, inference_batch(self.device))
        faults = (found for batch in batches for found in self.input_check.judge(batch))
        return [
            self._with_faults(study, [(image, next(faults)) for image in images], refuse)
            for study, images in zip(studies, checked, strict=True)
        ]

    def _with_faults(
        self, study: PreparedStudy, judged: Sequence[tuple[ChosenImage, InputFaults]], refuse: bool
    ) -> PreparedStudy | InputError:
        warnings, ending = list(study.warnings), "" if refuse else " Don't trust the report."
        cause = "it doesn't look like a chest X-ray"
        if self.description.synthetic:
            cause += " of the kind that this model knows, which is drawn phantoms"
        for image, faults in judged:
            if not faults.not_chest:
                warnings += [WARNINGS[name].format(image.name) + ending for name in faults.found]
                continue
            try:
                warnings.append(refused_or_warned(image.name, cause, refuse))
            except NotAChest as refusal:
                return refusal.with_traceback(None)
        return study._replace(warnings=warnings, faults=frozenset().union(*(faults.found for _, faults in judged)))

    def age_warnings(self, age: float | None) -> list[str]:
        ages = self.description.ages
        if age is None or not ages or ages[0] <= math.floor(age) <= ages[1]:
            return []
        return [f"The patient's age is outside those that the model was trained on, {ages[0]:g} to {ages[1]:g} years."]


class StoredModel:
    """Opening it checks its files and reads their descriptions. A network is loaded when it is first used.

    It hides which format they are of: it says what its writer can draft, and gives any reader's answers in one form.
    """

    def __init__(self, folder: Path, device: str) -> None:
        self.folder, self.device = model_folder(folder), choose_device(device)
        self.checksums = checked(self.folder)
        self.writer_description: WriterDescription | None = None
        self.reader: Reader | None = None
        self.is_probed = False
        if (self.folder / DESCRIPTION_FILE).is_file():
            self.writer_description = WriterDescription.load(self.folder)
            self.synthetic, learned = self.writer_description.synthetic, self.writer_description.findings
        if not self.writer_description or self.writer_description.reader:
            self.reader = Reader(self.folder / READER_FOLDER if self.writer_description else self.folder, self.device)
            self._check_members(self.reader)
            self.synthetic, learned = self.reader.description.synthetic, self.reader.description.findings
        self.assessed = assessed_names(learned) if learned else []  # the keys of its assessments
        parts = {GROUNDED: self.reader, CONVENTIONAL: self.writer_description}
        self.styles = [style for style, part in parts.items() if part]

    def _check_members(self, reader: Reader) -> None:
        """Exports of earlier releases have no checksums, but their reader's description has those of its members."""
        inside = reader.folder.relative_to(self.folder)
        members = {name: self.checksums.sha256.get((inside / name).as_posix()) for name in ENSEMBLE_FILES}
        if digest(members) != reader.description.ensemble:
            raise InputError(
                f"{reader.folder / READER_FILE} doesn't fit the weights beside it: one of them is damaged, or of "
                "another model. Copy or export the model again."
            )

    def drafts(self, style: str) -> bool:
        """Whether it has a writer that has learned this style. Otherwise its reports are in fixed sentences."""
        writer = self.writer_description
        return writer is not None and (style == CONVENTIONAL or writer.site_sentences is not None)

    def networks(self, with_writer: bool) -> list[nn.Module]:
        networks: list[nn.Module] = [self.reader.ensemble.network, self.reader.input_check] if self.reader else []
        if with_writer:
            networks.append(self.writer.network)
        if self._linear_reader:
            networks.append(self._linear_reader.head)
        return networks

    def read(self, studies: StudySource) -> Reading:
        if self.reader:
            outputs, calibration = studies.reader_outputs(), self.reader.description.calibration
            assessments = calibration.assess(outputs.mean_logits, outputs.present, outputs.features)
            return Reading(studies.writer_inputs(), assessments, outputs, calibration.withheld)
        if not self._linear_reader:
            return Reading(studies.writer_inputs())
        inputs = list(studies.writer_inputs())
        probabilities, stated, assessed = self._linear_reader.read(inputs)
        states = np.select([stated, assessed], [PRESENT, INDETERMINATE], NOT_ASSESSED)
        return Reading(inputs, Assessments(self.writer.findings, probabilities, states, stated, np.zeros_like(stated)))

    @cached_property
    def writer(self) -> Writer:
        return Writer.load(self.folder, self.reader.ensemble if self.reader else None).to(self.device)

    @property
    def glve(self) -> Ensemble:
        """The one whose grids the writer attends to or, without a writer, the reader's."""
        if self.writer_description:
            return self.writer.extractor
        assert self.reader
        return self.reader.ensemble

    @property
    def shares_glve(self) -> bool:
        """Whether it has a writer that attends to the reader's grids."""
        return self.writer_description is not None and not self.writer_description.own_extractor

    @property
    def crop_rule(self) -> str:
        """Its name, which is read without importing it."""
        if self.reader:
            return read_spec(self.reader.folder).local.rule.name
        assert self.writer_description
        return self.writer_description.settings.extractor.crop

    @cached_property
    def editor(self) -> Editor:
        return Editor(self.writer.site_sentences or (), self.writer.phrase_bank)

    @cached_property
    def image_sides(self) -> list[int]:
        """The sizes of the squares that its networks take. The first is the largest, and the one that is shown."""
        writer = self.writer_description
        sides = {writer.settings.extractor.resize} if writer and writer.own_extractor else set()
        if self.reader:
            sides |= {self.reader.ensemble.spec.backbone.resize, self.reader.input_check.spec.backbone.resize}
        return sorted(sides, reverse=True)

    @cached_property
    def tested_views(self) -> list[str] | None:
        """The sets of views that its reader was validated on. None without a reader."""
        if self.reader:
            return self.reader.description.calibration.tested_views
        return self._linear_reader.tested_views if self._linear_reader else None

    @cached_property
    def _linear_reader(self) -> LinearReader | None:
        description = self.writer_description
        if not (description and description.format_version == WITH_A_LINEAR_READER and description.findings):
            return None
        writer, path = self.writer, self.folder / WEIGHTS_FILE
        head, weights = nn.Linear(2 * writer.extractor.spec.width, len(writer.findings)), read_tensors(path)
        try:
            return LinearReader(head, weights, writer.settings.extractor.branches, writer.layout.join_channels)
        except (KeyError, RuntimeError, ValueError) as error:
            raise InputError(f"{path} doesn't fit the description beside it.") from error


def model_folder(folder: Path) -> Path:
    """Where a writer, or a reader alone, lies: in `folder` itself, or inside it if it is an MLflow model."""
    for place in (folder, *folder.glob("data/*")):
        if (place / DESCRIPTION_FILE).is_file() or (place / READER_FILE).is_file():
            return place
    raise InputError(f"{folder} is not a model folder: it has no {DESCRIPTION_FILE}. `glve export` writes one.")


def folder_name(folder: Path) -> str:
    card = folder / CARD_FILE
    if not card.is_file():
        return str(folder)
    title = card.read_text(encoding="utf-8", errors="replace").partition("\n")[0]
    return f"{title.strip('# ')} in {folder}"


class PreparedBatch:
    """Each network runs at most once, and only if its output is asked for."""

    def __init__(self, model: StoredModel, studies: Sequence[PreparedStudy]) -> None:
        self.model, self.studies = model, studies
        self.ids = [study.id for study in studies]
        self.present = np.array([np.isin(VIEWS, [image.view for image in study.images]) for study in studies])
        self.ages = [study.facts.age for study in studies]
        self._by_network: dict[Glve, list[Extraction]] = {}

    def faults(self) -> list[frozenset[str]]:
        return [study.faults for study in self.studies]

    def reader_outputs(self) -> Outputs:
        assert self.model.reader
        return Outputs.of(self.present, self.extractions(self.model.reader.ensemble))

    def writer_inputs(self) -> Iterator[WriterInput]:
        writer = self.model.writer
        features = torch.cat([writer.layout.sequence(batch.grids) for batch in self.extractions(writer.extractor)])
        yield join_views(features, torch.from_numpy(self.present).to(self.model.device))

    def maps(self) -> list[dict[str, np.ndarray]]:
        """For each study, the reader's heat maps that are good enough to show, over the frontal image."""
        if not self.model.reader:
            return [{} for _ in self.studies]
        description = self.model.reader.description
        columns = {finding: description.findings.index(finding) for finding in description.shown_maps}
        batches = self.extractions(self.model.reader.ensemble)
        maps = torch.cat([batch.maps for batch in batches]).cpu().numpy()[first_images(self.present)]
        return [
            {finding: frontal[column].copy() for finding, column in columns.items()} if has_frontal else {}
            for frontal, has_frontal in zip(maps, self.present[:, 0], strict=True)
        ]

    def views(self, with_writer: bool) -> list[list[View]]:
        """For each study, its images, with the heat maps and crops of the writer's GLVE or else the reader's."""
        reader, side = self.model.reader, self.model.image_sides[0]
        glve = reader.ensemble if reader and not with_writer else self.model.writer.extractor
        shown = self._heat_maps_and_crops(glve)
        return [
            [View(image.view, image.position, image.squares[side], *next(shown)) for image in study.images]
            for study in self.studies
        ]

    def _heat_maps_and_crops(self, glve: Ensemble) -> Iterator[tuple[np.ndarray, Bounds | None]]:
        for *_, heat, boxes in self.extractions(glve):
            crops = [None] * len(heat) if boxes is None else map(tuple, boxes.cpu().double().round(decimals=4).tolist())
            yield from zip(heat.cpu().numpy(), crops, strict=True)

    def extractions(self, glve: Ensemble) -> list[Extraction]:
        if glve.network not in self._by_network:
            backbone, device = glve.spec.backbone, self.model.device
            squares = [image.squares[backbone.resize] for study in self.studies for image in study.images]
            batches = whole(squares, backbone.image_size).to(device).split(inference_batch(device))
            self._by_network[glve.network] = list(map(glve.network, batches))
        return self._by_network[glve.network]
