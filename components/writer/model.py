"""A model's writer, with its vocabulary and settings, and the folder that stores it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from glve_cedt.components.text.tokeniser import Vocabulary
from glve_cedt.components.writer.editor.phrase_bank import PhraseBank
from glve_cedt.components.writer.extractor import build_extractor
from glve_cedt.infra.config.settings import ModelSettings
from glve_cedt.infra.storage.descriptions import read_description
from glve_cedt.infra.storage.files import atomic, write_json
from glve_cedt.infra.storage.tensors import WEIGHTS_FILE, read_tensors, write_tensors
from glve_cedt.models.cedt import Cedt, Sizes
from glve_cedt.models.glve import Glve
from glve_cedt.models.linear_reader import LinearReader

# 1 lacks the keys `findings` and `stock`, which is the phrase bank. 2 has a linear reader among its weights, where 3
# has the key `reader`, and a calibrated one in a folder of its own.
FORMAT_VERSION = 3
DESCRIPTION_FILE = "model.json"


@dataclass(frozen=True)
class Writer:
    network: "WriterNetwork"
    vocabulary: Vocabulary
    settings: ModelSettings
    synthetic: bool = False  # trained on phantoms
    phrase_bank: PhraseBank | None = None  # with one, the drafts are edited
    findings: tuple[str, ...] = ()  # that its decoder takes as a prompt. The paper's variants have none.
    has_reader: bool = False  # in the folder READER_FOLDER
    linear_reader: LinearReader | None = None

    @classmethod
    def build(
        cls, settings: ModelSettings, vocabulary: Vocabulary, synthetic: bool = False, findings: Sequence[str] = ()
    ) -> "Writer":
        """With random weights."""
        extractor = build_extractor(settings.extractor)
        chosen = settings.transformer
        transformer = Cedt(
            Sizes(**chosen.model_dump(include=set(Sizes.__annotations__))),
            feature_width=extractor.width,
            vocabulary_size=len(vocabulary),
            all_levels=chosen.levels == "all",
            level_weights=chosen.level_weights,
            share_level_attention=chosen.share_level_attention,
            findings=len(findings),
        )
        writer = WriterNetwork(extractor, transformer).eval()
        return cls(writer, vocabulary, settings, synthetic, findings=tuple(findings))

    @classmethod
    def load(cls, folder: Path) -> "Writer":
        with read_description(folder / DESCRIPTION_FILE, dict[str, Any], FORMAT_VERSION) as description:
            settings = ModelSettings(**description["settings"])
            vocabulary, findings = Vocabulary(description["vocabulary"]), description.get("findings", ())
            model = cls.build(settings, vocabulary, description["synthetic"], findings)
            if phrase_bank := description.get("stock"):
                model = replace(model, phrase_bank=PhraseBank.from_json(phrase_bank, vocabulary))
            if findings and description["format_version"] == 2:
                model = replace(model, linear_reader=LinearReader(model.network.extractor.cnn_width, len(findings)))
            model = replace(model, has_reader=description.get("reader", False))
            weights = read_tensors(folder / WEIGHTS_FILE)
            for network in model.networks:
                network.load_state_dict({name: weights.pop(name) for name in network.state_dict()})
            if weights:
                raise ValueError(f"{min(weights)} belongs to no network")
        return model

    def save(self, folder: Path) -> None:
        description = {
            "format_version": FORMAT_VERSION,
            "synthetic": self.synthetic,
            "settings": self.settings.model_dump(exclude={"text": {"labeller"}}),  # which only training needs
            "vocabulary": self.vocabulary.words,
            "findings": self.findings,
            "reader": self.has_reader,
            "stock": self.phrase_bank and self.phrase_bank.to_json(self.vocabulary),
        }
        with atomic(folder) as partial:
            write_json(partial / DESCRIPTION_FILE, description)
            write_tensors(partial / WEIGHTS_FILE, self.network.state_dict())

    @property
    def networks(self) -> list[nn.Module]:
        return [self.network, self.linear_reader] if self.linear_reader else [self.network]

    def to(self, device: torch.device) -> "Writer":
        for network in self.networks:
            network.to(device)
        return self


class WriterNetwork(nn.Module):
    def __init__(self, extractor: Glve, transformer: Cedt) -> None:
        super().__init__()
        self.extractor = extractor
        self.transformer = transformer
