"""A report generator with its vocabulary and settings, and the folder that stores the three."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path

from torch import Tensor

from glve_cedt.components.data.records import Study
from glve_cedt.components.reader import labels
from glve_cedt.components.reader.extractor import WEIGHTS_FILE, build_extractor
from glve_cedt.components.text.tokeniser import Vocabulary
from glve_cedt.components.writer.editor import Editor
from glve_cedt.components.writer.phrase_bank import PhraseBank
from glve_cedt.infra.config.settings import ModelSettings
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import atomic, write_json
from glve_cedt.infra.storage.tensors import read_tensors, write_tensors
from glve_cedt.models.beam_search import beam_search
from glve_cedt.models.cedt import Cedt, Sizes
from glve_cedt.models.generator import ReportGenerator

FORMAT_VERSION = 2  # 1 had no `findings` or `stock`
DESCRIPTION_FILE = "model.json"


@dataclass(frozen=True)
class ReportModel:
    network: ReportGenerator
    vocabulary: Vocabulary
    settings: ModelSettings
    synthetic: bool = False  # trained on phantoms
    findings: Sequence[str] = ()  # those of `guided`'s classifier and prompt
    stock: PhraseBank | None = None

    @classmethod
    def build(
        cls, settings: ModelSettings, vocabulary: Vocabulary, synthetic: bool = False, findings: Sequence[str] = ()
    ) -> "ReportModel":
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
        return cls(ReportGenerator(extractor, transformer, len(findings)), vocabulary, settings, synthetic, findings)

    @classmethod
    def load(cls, folder: Path) -> "ReportModel":
        path = folder / DESCRIPTION_FILE
        try:
            description = json.loads(path.read_bytes())
            if description["format_version"] > FORMAT_VERSION:
                raise InputError(f"{folder} was written by a later release of glve-cedt. Upgrade it.")
            settings = ModelSettings(**description["settings"])
            vocabulary, findings = Vocabulary(description["vocabulary"]), description.get("findings", ())
            model = cls.build(settings, vocabulary, description["synthetic"], findings)
            if stock := description.get("stock"):
                model = replace(model, stock=PhraseBank.from_json(stock, vocabulary))
            model.network.load_state_dict(read_tensors(folder / WEIGHTS_FILE))
        except InputError:
            raise
        except (OSError, ValueError, LookupError, TypeError, RuntimeError) as error:
            raise InputError(f"{path} is missing or damaged, or doesn't fit the weights beside it.") from error
        model.network.eval()
        return model

    def save(self, folder: Path) -> None:
        description = {
            "format_version": FORMAT_VERSION,
            "synthetic": self.synthetic,
            "settings": self.settings.model_dump(),
            "vocabulary": self.vocabulary.words,
            "findings": self.findings,
            "stock": self.stock and self.stock.to_json(self.vocabulary),
        }
        with atomic(folder) as partial:
            write_json(partial / DESCRIPTION_FILE, description)
            write_tensors(partial / WEIGHTS_FILE, self.network.state_dict())

    def prompt(self, studies: Sequence[Study]) -> Tensor:
        """[studies, findings]: what their own reports state, which is the prompt in training."""
        return self.network.thresholds.new_tensor([labels.of_report(study.report, self.findings) for study in studies])

    def write(self, features: Tensor, mask: Tensor) -> list[str]:
        """A report for each study of a batch."""
        if not self.findings:
            return self._draft(features, mask, None)
        logits, predicted = self.network.classify(features, mask)
        unneeded = (
            self.stock and self.stock.normal_report and not predicted.any()
        )  # editing keeps only sentences on findings
        drafts = [""] * len(features) if unneeded else self._draft(features, mask, predicted)
        if not self._editor:
            return drafts
        return [
            self._editor.edit(draft, frozenset(compress(self.findings, stated)), expected)
            for draft, stated, expected in zip(
                drafts, predicted.tolist(), logits.sigmoid().sum(dim=1).tolist(), strict=True
            )
        ]

    @cached_property
    def _editor(self) -> Editor | None:
        return Editor(self.stock) if self.stock else None

    def _draft(self, features: Tensor, mask: Tensor, prompt: Tensor | None) -> list[str]:
        tokens = beam_search(
            self.network.transformer,
            features,
            mask,
            beams=self.settings.decode.beams,
            max_tokens=self.settings.text.max_tokens,
            min_tokens=self.settings.decode.min_tokens,
            length_penalty=self.settings.decode.length_penalty,
            prompt=prompt,
        )
        return [self.vocabulary.decode(report) for report in tokens]
