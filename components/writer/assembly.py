"""Putting a model together: the trained writer, the reader, the phrase bank and the decoding settings."""

from dataclasses import replace
from typing import Any

from glve_cedt.components.reader.description import READER_FOLDER
from glve_cedt.components.reader.ensemble import Ensemble
from glve_cedt.components.writer.editor.phrase_bank import PhraseBank
from glve_cedt.components.writer.model import Writer
from glve_cedt.infra.config.settings import ModelSettings
from glve_cedt.infra.steps.context import Artifact, StepContext
from glve_cedt.infra.storage.files import copy_folder


def assemble(
    trained: Artifact,
    reader: Artifact | None,
    phrase_bank: dict[str, Any] | None,
    settings: ModelSettings,
    *,
    context: StepContext,
) -> None:
    """The step's output is the model. `settings` may differ from those of its training in `decode` and `findings`."""
    writer = Writer.load(trained.folder, Ensemble.load(reader.folder) if reader else None)
    bank = PhraseBank.from_json(phrase_bank, writer.vocabulary) if phrase_bank else None
    replace(writer, settings=settings, phrase_bank=bank, has_reader=bool(reader)).save(context.output)
    if reader:
        copy_folder(reader.folder, context.output / READER_FOLDER)
