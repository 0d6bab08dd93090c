"""Finding a model's files in a folder that a user names."""

from pathlib import Path

from glve_cedt.components.reader.description import READER_FILE, ReaderDescription, reader_folder
from glve_cedt.components.reader.ensemble import FILES as ENSEMBLE_FILES
from glve_cedt.components.writer.model import DESCRIPTION_FILE
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.checksums import Checksums, checked
from glve_cedt.infra.storage.files import digest

CARD_FILE = "MODEL_CARD.md"  # in an exported folder, under the version's name as its title


def model_folder(folder: Path) -> Path:
    """Where a writer, or a reader alone, lies: in `folder` itself, or inside it if it is an MLflow model."""
    for place in (folder, *folder.glob("data/*")):
        if (place / DESCRIPTION_FILE).is_file() or (place / READER_FILE).is_file():
            return place
    raise InputError(f"{folder} is not a model folder: it has no {DESCRIPTION_FILE}. `glve export` writes one.")


def check_model(place: Path) -> Checksums:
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
