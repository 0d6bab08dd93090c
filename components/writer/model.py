"""The writer: CEDT with its vocabulary, settings and phrase bank, the GLVE that feeds it, and its stored folder.

Its decoder takes a prompt of findings, and drafts whole reports in the conventional style.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from glve_cedt.components.data.records import Study, not_absent
from glve_cedt.components.reader.assessment import Assessment
from glve_cedt.components.reader.description import READER_FOLDER
from glve_cedt.components.reader.ensemble import Ensemble, build_extractor
from glve_cedt.components.reader.old_formats import writer_weights
from glve_cedt.components.text.overlap import Occurrence
from glve_cedt.components.text.sentences import Certainty
from glve_cedt.components.text.tokeniser import Vocabulary
from glve_cedt.components.writer.statements import Claims
from glve_cedt.infra.settings import ModelSettings
from glve_cedt.infra.storage.descriptions import read_description
from glve_cedt.infra.storage.files import atomic, write_json
from glve_cedt.infra.storage.tensors import WEIGHTS_FILE, read_tensors, write_tensors
from glve_cedt.models.cedt import Cedt, CedtConfig, beam_search
from glve_cedt.models.glve import GridLayout

FORMAT_VERSION = 5
DESCRIPTION_FILE = "model.json"

PASSAGE_TOKENS = 20


@dataclass(frozen=True)
class PhraseBank:
    phrases: Mapping[Occurrence, float]  # common n-grams, each with the share of the training reports that have it
    sampled_reports: Sequence[str]  # from the decoder, without the sentences that it copied from too few patients
    normal_sentences: Sequence[str]  # shared by several training patients, and stating no finding
    finding_sentences: Sequence[str]  # shared by several training patients, and stating a finding
    length: Sequence[float]  # a report's expected words: the intercept, and the slope for each expected finding
    normal_report: str = ""  # the editor starts every search from it

    def to_json(self, vocabulary: Vocabulary) -> dict[str, Any]:
        return {
            "phrases": [[gram, earlier, share] for (gram, earlier), share in self.phrases.items()],
            "reports": [vocabulary.ids(report) for report in self.sampled_reports],
            "fillers": [vocabulary.ids(sentence) for sentence in self.normal_sentences],
            "wordings": [vocabulary.ids(sentence) for sentence in self.finding_sentences],
            "length": self.length,
            "normal": vocabulary.ids(self.normal_report),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], vocabulary: Vocabulary) -> "PhraseBank":
        return cls(
            phrases={(tuple(gram), earlier): share for gram, earlier, share in stored["phrases"]},
            sampled_reports=[vocabulary.decode(ids) for ids in stored["reports"]],
            normal_sentences=[vocabulary.decode(ids) for ids in stored["fillers"]],
            finding_sentences=[vocabulary.decode(ids) for ids in stored["wordings"]],
            length=stored["length"],
            normal_report=vocabulary.decode(stored["normal"]) if stored["normal"] else "",
        )


@dataclass(frozen=True)
class WriterDescription:
    """DESCRIPTION_FILE, which is read without the weights."""

    format_version: int
    synthetic: bool
    settings: ModelSettings
    vocabulary: list[str]
    findings: tuple[str, ...] = ()
    reader: bool = False
    stock: dict[str, Any] | None = None  # the phrase bank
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
            writer.network.load_state_dict(writer_weights(read_tensors(folder / WEIGHTS_FILE)))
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


class Prompt(NamedTuple):
    findings: frozenset[str] = frozenset()  # to be stated
    expected_findings: float = 0.0  # the sum of the reader's probabilities
    denied: frozenset[str] = frozenset()
    certainty: Certainty | None = None  # of a passage. None asks for a whole conventional report.

    @classmethod
    def of_report(cls, study: Study, known: Sequence[str]) -> "Prompt":
        """`known` are the findings that the writer has learned to word."""
        return cls(frozenset(not_absent(study.report_labels).intersection(known)))

    @classmethod
    def of(cls, assessment: Assessment, above_threshold: Collection[str], known: Sequence[str]) -> "Prompt":
        """For a conventional report."""
        claims = Claims.conventional(assessment, set(above_threshold).intersection(known))
        flat = [finding for finding in known if claims.stated.get(finding) == Certainty.CERTAIN]
        return cls(frozenset(flat), sum(assessment[name]["probability"] or 0 for name in known))

    def row(self, writer: Writer) -> list[float]:
        row = [name in self.findings for name in writer.findings]
        if writer.site_sentences is not None:
            row += [name in self.denied for name in writer.deniable]
            row += [level == self.certainty for level in Certainty]
        return list(map(float, row))


@torch.no_grad()
def draft_reports(writer: Writer, features: Tensor, mask: Tensor, prompts: Sequence[Prompt] = ()) -> list[str]:
    """In the conventional style. A writer that has `findings` needs a prompt for each study."""
    has_normal_report = writer.phrase_bank and writer.phrase_bank.normal_report
    if has_normal_report and not any(prompt.findings for prompt in prompts):
        return [""] * len(features)  # the editor keeps only a draft's sentences on findings
    settings = writer.settings
    return decode(writer, features, mask, prompts, settings.decode.min_tokens, settings.text.max_tokens)


def decode(
    writer: Writer, features: Tensor, mask: Tensor, prompts: Sequence[Prompt], min_tokens: int, max_tokens: int
) -> list[str]:
    rows = [prompt.row(writer) for prompt in prompts]
    tokens = beam_search(
        writer.transformer,
        features,
        mask,
        beams=writer.settings.decode.beams,
        max_tokens=max_tokens,
        min_tokens=min_tokens,
        length_penalty=writer.settings.decode.length_penalty,
        prompt=torch.tensor(rows, device=features.device) if writer.findings else None,
    )
    return [writer.vocabulary.decode(report) for report in tokens]
