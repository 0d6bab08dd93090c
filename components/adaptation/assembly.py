"""An adapted model's files: its parent's networks, with the site's description and input check."""

from glve_cedt.components.reader.description import ReaderDescription, reader_folder
from glve_cedt.infra.steps.context import Artifact, StepContext
from glve_cedt.infra.storage.checksums import copy_checked_files
from glve_cedt.infra.storage.files import atomic, copy_folder


def assemble_adapted(
    parent: Artifact, check: Artifact, description: ReaderDescription, *, context: StepContext
) -> None:
    """The step's output is the model."""
    with atomic(context.output) as folder:
        copy_checked_files(parent.folder, folder)
        reader = reader_folder(folder)
        assert reader
        copy_folder(check.folder, reader)
        description.save(reader)
