"""The writer: CEDT with its vocabulary and settings, the GLVE that feeds it, and the folder that stores it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from glve_cedt.components.reader.description import READER_FOLDER
from glve_cedt.components.reader.ensemble import Ensemble
from glve_cedt.components.text.certainty import Certainty
from glve_cedt.components.text.tokeniser import Vocabulary
from glve_cedt.components.writer.editor.phrase_bank import PhraseBank
from glve_cedt.components.writer.extractor import build_extractor, read_weights
from glve_cedt.infra.config.settings import ModelSettings
from glve_cedt.infra.storage.descriptions import read_description
from glve_cedt.infra.storage.files import atomic, write_json
from glve_cedt.infra.storage.tensors import WEIGHTS_FILE, write_tensors
from glve_cedt.models.cedt import Cedt, CedtConfig
from glve_cedt.models.views import GridLayout

# 1 lacks the keys `findings` and `stock`, which is the phrase bank. 2 has a linear reader among its weights, where 3
# has the key `reader`, and a calibrated one in a folder of its own. 4 has `site_sentences` and `deniable`.
# Up to 4, each has a GLVE among its weights. In 5, one with a reader has none, and attends to the reader's grids.
FORMAT_VERSION = 5
DESCRIPTION_FILE = "model.json"
FORMAT_2_READER = ("head.", "thresholds")  # the weights in the same file that inference/format_2.py loads


@dataclass(frozen=True)
class WriterDescription:
    """DESCRIPTION_FILE, which is read without the weights."""

    format_version: int
    synthetic: bool
    settings: ModelSettings
    vocabulary: list[str]
    findings: tuple[str, ...] = ()
    reader: bool = False
    stock: dict[str, Any] | None = None
    site_sentences: tuple[str, ...] | None = None
    deniable: tuple[str, ...] = ()
    own_extractor: bool = True

    @classmethod
    def load(cls, folder: Path) -> "WriterDescription":
        with read_description(folder / DESCRIPTION_FILE, cls, FORMAT_VERSION) as description:
            return description


@dataclass(frozen=True)
class Writer:
    extractor: Ensemble  # the reader's, or one of its own
    transformer: Cedt
    vocabulary: Vocabulary
    settings: ModelSettings
    synthetic: bool = False  # trained on phantoms
    findings: tuple[str, ...] = ()  # that its decoder takes as a prompt. The paper's variants have none.
    phrase_bank: PhraseBank | None = None  # with one, the drafts are edited
    has_reader: bool = False  # in the folder READER_FOLDER
    site_sentences: tuple[str, ...] | None = None  # with these, it drafts the grounded style too
    deniable: tuple[str, ...] = ()  # the findings whose denial its decoder takes as a prompt

    @classmethod
    def build(
        cls,
        settings: ModelSettings,
        vocabulary: Vocabulary,
        synthetic: bool = False,
        findings: Sequence[str] = (),
        site_sentences: tuple[str, ...] | None = None,
        deniable: tuple[str, ...] = (),
        reader: Ensemble | None = None,
    ) -> "Writer":
        """With random weights. Without a `reader`, it has a GLVE of its own."""
        extractor = reader or build_extractor(settings.extractor)
        config = CedtConfig(**settings.transformer.model_dump(exclude={"max_grid"}))
        width = extractor.spec.width
        if settings.extractor.concatenate == "channels" and settings.extractor.branches == "both":
            width *= len(extractor.network.branches)
        prompt_size = len(findings) + (0 if site_sentences is None else len(deniable) + len(Certainty))
        transformer = Cedt(config, width, len(vocabulary), prompt_size).eval()
        writer = cls(extractor, transformer, vocabulary, settings, synthetic, tuple(findings))
        return replace(writer, site_sentences=site_sentences, deniable=deniable)

    @classmethod
    def load(cls, folder: Path, reader: Ensemble | None = None) -> "Writer":
        """A writer without a GLVE of its own takes the `reader` that is given, or else the one in its folder."""
        with read_description(folder / DESCRIPTION_FILE, WriterDescription, FORMAT_VERSION) as stored:
            vocabulary = Vocabulary(stored.vocabulary)
            learned = stored.findings, stored.site_sentences, stored.deniable
            glve = None
            if not stored.own_extractor:
                glve = reader or Ensemble.load(folder / READER_FOLDER)
            writer = cls.build(stored.settings, vocabulary, stored.synthetic, *learned, reader=glve)
            bank = PhraseBank.from_json(stored.stock, vocabulary) if stored.stock else None
            weights = read_weights(folder)
            weights = {name: value for name, value in weights.items() if not name.startswith(FORMAT_2_READER)}
            writer.network.load_state_dict(weights)
        return replace(writer, phrase_bank=bank, has_reader=stored.reader)

    @property
    def has_own_extractor(self) -> bool:
        return not self.extractor.spec.findings

    @property
    def network(self) -> nn.Module:
        """The weights that are the writer's own."""
        parts: dict[str, nn.Module] = {"extractor": self.extractor.network} if self.has_own_extractor else {}
        return nn.ModuleDict(parts | {"transformer": self.transformer})

    @property
    def layout(self) -> GridLayout:
        extractor = self.settings.extractor
        return GridLayout(
            use_global=extractor.branches != "local",
            join_channels=extractor.concatenate == "channels",
            max_side=self.settings.transformer.max_grid,
        )

    def save(self, folder: Path) -> None:
        description = {
            "format_version": FORMAT_VERSION,
            "synthetic": self.synthetic,
            "settings": self.settings.model_dump(exclude={"text": {"labeller"}}),  # which only training needs
            "vocabulary": self.vocabulary.words,
            "findings": self.findings,
            "reader": self.has_reader,
            "stock": self.phrase_bank.to_json(self.vocabulary) if self.phrase_bank else None,
            "site_sentences": self.site_sentences,
            "deniable": self.deniable,
            "own_extractor": self.has_own_extractor,
        }
        with atomic(folder) as partial:
            write_json(partial / DESCRIPTION_FILE, description)
            write_tensors(partial / WEIGHTS_FILE, self.network.state_dict())

    def to(self, device: torch.device) -> "Writer":
        self.extractor.network.to(device)
        self.transformer.to(device)
        return self
