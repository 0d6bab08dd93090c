"""One data set as the user names it."""

from collections.abc import Iterable
from dataclasses import dataclass

# Each is read by the function `read` of the module of that name in `datasets`.
KINDS = (
    "iu-xray",
    "chestxray14",
    "studies",
    "mimic-cxr",
    "chexpert",
    "rexgradient",
    "padchest",
    "dicom",
)
WITHOUT_REPORTS = ("chestxray14", "padchest")
WITH_EVERY_SPLIT = ("iu-xray", "chestxray14", "studies")
WITH_A_SPLIT_FILE = ("iu-xray", "chestxray14", "studies", "dicom")
WITH_REPORTS_APART = ("mimic-cxr", "dicom")
WITH_OWN_TABLE = ("studies", "dicom")


@dataclass(frozen=True)
class DataSource:
    kind: str
    address: str
    split: str | None = None
    reports: str | None = None  # where they don't lie with the images
    columns: tuple[str, ...] = ()  # NAME=HEADER
    shares_columns: bool = False  # with another table, so that a header may be that one's
    numbering: str = ""  # a name for its patient ids, if they are not those of the user's other sources


def table_or_kind(named: str) -> DataSource:
    """From `KIND=SRC`, or from the address of a table of studies."""
    kind, _, address = named.partition("=")
    kind = kind.strip().lower().replace("_", "-")
    return DataSource(kind, address.strip()) if address and kind in KINDS else DataSource("studies", named)


def sources_of(dataset: str, sources: Iterable[DataSource]) -> list[DataSource]:
    """Those of the kinds that a manifest's `dataset` names."""
    return [source for source in sources if source.kind in dataset.split("+")]
