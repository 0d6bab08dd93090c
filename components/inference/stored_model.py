"""A stored model: a reader, a writer or both, in a step's output, a registered version or an export."""

from functools import cached_property
from pathlib import Path

import torch

from glve_cedt.components.inference.format_2 import Format2Reader
from glve_cedt.components.reader.assessment import assessed_names
from glve_cedt.components.reader.description import READER_FILE, READER_FOLDER, ReaderDescription, reader_folder
from glve_cedt.components.reader.ensemble import FILES as ENSEMBLE_FILES
from glve_cedt.components.reader.ensemble import Ensemble, read_spec
from glve_cedt.components.reader.input_check.model import InputCheck
from glve_cedt.components.writer.editor.editor import Editor
from glve_cedt.components.writer.model import DESCRIPTION_FILE, Writer, WriterDescription
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.checksums import Checksums, checked
from glve_cedt.infra.storage.files import digest

CARD_FILE = "MODEL_CARD.md"  # in an exported folder, under the version's name as its title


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


class StoredModel:
    """Opening it checks its files and reads their descriptions. A network is loaded when it is first used."""

    def __init__(self, folder: Path, device: str) -> None:
        self.folder, self.device = model_folder(folder), choose_device(device)
        self.checksums = _check_files(self.folder)
        self.writer_description: WriterDescription | None = None
        self.reader: Reader | None = None
        self.is_probed = False
        if (self.folder / DESCRIPTION_FILE).is_file():
            self.writer_description = WriterDescription.load(self.folder)
            self.synthetic, learned = self.writer_description.synthetic, self.writer_description.findings
        if not self.writer_description or self.writer_description.reader:
            self.reader = Reader(self.folder / READER_FOLDER if self.writer_description else self.folder, self.device)
            self.synthetic, learned = self.reader.description.synthetic, self.reader.description.findings
        self.assessed = assessed_names(learned) if learned else []  # the keys of its assessments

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
    def format_2_reader(self) -> Format2Reader | None:
        description = self.writer_description
        if description and description.format_version == 2 and description.findings:
            return Format2Reader(self.folder, self.writer)
        return None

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
        return self.format_2_reader.tested_views if self.format_2_reader else None


def model_folder(folder: Path) -> Path:
    """Where a writer, or a reader alone, lies: in `folder` itself, or inside it if it is an MLflow model."""
    for place in (folder, *folder.glob("data/*")):
        if (place / DESCRIPTION_FILE).is_file() or (place / READER_FILE).is_file():
            return place
    raise InputError(f"{folder} is not a model folder: it has no {DESCRIPTION_FILE}. `glve export` writes one.")


def _check_files(place: Path) -> Checksums:
    """Refuses a model whose files are damaged, or don't belong together.

    Exports of earlier releases have no checksums, but their reader's description has those of its members.
    """
    checksums = checked(place)
    if reader := reader_folder(place):
        members = {name: checksums.sha256.get((reader / name).relative_to(place).as_posix()) for name in ENSEMBLE_FILES}
        if digest(members) != ReaderDescription.load(reader).ensemble:
            raise InputError(
                f"{reader / READER_FILE} doesn't fit the weights beside it: one of them is damaged, or of another "
                "model. Copy or export the model again."
            )
    return checksums


def folder_name(folder: Path) -> str:
    card = folder / CARD_FILE
    if not card.is_file():
        return str(folder)
    title = card.read_text(encoding="utf-8", errors="replace").partition("\n")[0]
    return f"{title.strip('# ')} in {folder}"
