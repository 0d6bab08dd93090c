"""What a data set's parser hands to ingestion: its entries, before any image has been opened."""

from dataclasses import dataclass, field

from glve_cedt.components.data.records import Box, Exclusion


@dataclass(frozen=True, slots=True)
class ImageFile:
    path: str
    view: str = ""  # empty where only the image can tell


@dataclass(frozen=True, slots=True)
class Entry:
    """A study with its report, or a labelled image with its labels."""

    id: str
    patient: str
    split: str
    images: tuple[ImageFile, ...]
    report: str = ""
    impression: str = ""
    mesh: tuple[str, ...] = ()
    labels: tuple[int, ...] = ()
    boxes: tuple[Box, ...] = ()


@dataclass
class ParsedSource:
    entries: list[Entry] = field(default_factory=list)
    excluded: list[Exclusion] = field(default_factory=list)
    published_split: bool = False
    synthetic: bool = False

    def exclude(self, item: str, reason: str, detail: str = "") -> None:
        self.excluded.append(Exclusion(item, reason, detail))
