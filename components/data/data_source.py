"""A source as the user names it. No training imports this module, so a new kind of data set retrains nothing."""

from collections.abc import Iterable
from dataclasses import dataclass

from glve_cedt.components.data.records import WITH_OWN_TABLE
from glve_cedt.infra.errors import InputError

# Each kind has its function in `ingest.READERS`.
KINDS = ("iu-xray", "chestxray14", "studies", "mimic-cxr", "chexpert", "rexgradient", "padchest", "dicom")
WITHOUT_REPORTS = ("chestxray14", "padchest")
WITH_EVERY_SPLIT = ("iu-xray", "chestxray14", "studies")
WITH_A_SPLIT_FILE = ("iu-xray", "chestxray14", "studies", "dicom")
WITH_REPORTS_APART = ("mimic-cxr", "dicom")


@dataclass(frozen=True)
class DataSource:
    kind: str
    address: str
    split: str | None = None
    reports: str | None = None  # the reports' address, if they are not with the images
    columns: tuple[str, ...] = ()  # NAME=HEADER
    shares_columns: bool = False  # `columns` also applies to another table, so this one may lack a header
    numbering: str = ""  # names its system of patient ids, if the user's other sources use another

    def check(self) -> None:
        """Refuse an unknown kind, and any option that the kind doesn't take."""
        if self.kind not in KINDS:
            raise InputError(f"There is no data set {self.kind!r}. Choose from {', '.join(KINDS)}.")
        for option, value, kinds in (
            ("--split", self.split, WITH_A_SPLIT_FILE),
            ("--reports", self.reports, WITH_REPORTS_APART),
            ("--column", self.columns, WITH_OWN_TABLE),
            ("--numbering", self.numbering, WITH_OWN_TABLE),
        ):
            if value and self.kind not in kinds:
                raise InputError(f"{option} is for {', '.join(kinds)}, and not for {self.kind}. Leave it out.")


def table_or_kind(named: str) -> DataSource:
    """Parse `KIND=SRC`, or else take the text as the address of a table of studies."""
    kind, _, address = named.partition("=")
    kind = kind.strip().lower().replace("_", "-")
    return DataSource(kind, address.strip()) if address and kind in KINDS else DataSource("studies", named)


def sources_of(dataset: str, sources: Iterable[DataSource]) -> list[DataSource]:
    """The sources whose kind is named in a manifest's `dataset`."""
    return [source for source in sources if source.kind in dataset.split("+")]
