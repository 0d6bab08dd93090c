"""A stored reader's description, with its calibration. It is read without the weights."""

from dataclasses import dataclass
from pathlib import Path

from glve_cedt.components.reader.assessment import Calibration
from glve_cedt.components.reader.maps import Bounds, MapScore
from glve_cedt.infra.storage.descriptions import read_description, write_description

FORMAT_VERSION = 1
READER_FILE = "reader.json"
READER_FOLDER = "reader"  # inside a model that has a writer too


@dataclass(frozen=True)
class ReaderDescription:
    ensemble: str  # the fingerprint of the members' files
    synthetic: bool
    calibration: Calibration
    mean_boxes: dict[str, Bounds]
    maps: dict[str, MapScore]  # on the training patients, each by the member that left them out

    @classmethod
    def load(cls, folder: Path) -> "ReaderDescription":
        with read_description(folder / READER_FILE, cls, FORMAT_VERSION) as description:
            return description

    def save(self, folder: Path) -> None:
        write_description(folder / READER_FILE, self, FORMAT_VERSION)

    @property
    def findings(self) -> tuple[str, ...]:
        return tuple(self.calibration.rules)

    @property
    def shown_maps(self) -> list[str]:
        return [finding for finding, score in self.maps.items() if score.wins]


def reader_folder(model: Path) -> Path | None:
    """Where a model's calibrated reader lies, if it has one."""
    return next((folder for folder in (model, model / READER_FOLDER) if (folder / READER_FILE).is_file()), None)
