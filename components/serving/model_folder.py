"""Finding a model's files in a folder that a user names."""

from pathlib import Path

from glve_cedt.components.reader.description import READER_FILE
from glve_cedt.components.writer.model import DESCRIPTION_FILE
from glve_cedt.infra.errors import InputError

CARD_FILE = "MODEL_CARD.md"  # in an exported folder, under the version's name as its title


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
