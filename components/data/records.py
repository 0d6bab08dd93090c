"""What manifests hold, as the records that the other steps pass around."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

SPLITS = ("train", "val", "test")
VIEWS = ("frontal", "lateral")
MAX_REPORT_CHARACTERS = 20_000  # IU X-ray's longest has about 1,000
NIH_LABELS = (
    "Atelectasis",
    "Cardiomegaly",
    "Effusion",
    "Infiltration",
    "Mass",
    "Nodule",
    "Pneumonia",
    "Pneumothorax",
    "Consolidation",
    "Edema",
    "Emphysema",
    "Fibrosis",
    "Pleural_Thickening",
    "Hernia",
)


@dataclass(frozen=True)
class ImageRef:
    uri: str
    view: str
    sha256: str

    @property
    def fingerprint(self) -> str:
        """Without the place, so that moving a data set retrains nothing."""
        return f"{self.view} {self.sha256}"


@dataclass(frozen=True)
class Study:
    """A study with its report. It has at most one image of each view, the frontal first."""

    id: str
    patient: str
    split: str
    images: tuple[ImageRef, ...]
    report: str
    impression: str = ""
    mesh: tuple[str, ...] = ()  # the curators' codes: for evaluation only, never for training


def reports_by_patient(studies: Iterable[Study]) -> list[list[str]]:
    reports: dict[str, list[str]] = {}
    for study in studies:
        reports.setdefault(study.patient, []).append(study.report)
    return list(reports.values())


@dataclass(frozen=True)
class Box:
    """A box around a finding, in fractions of the image's width and height."""

    label: str
    left: float
    top: float
    right: float
    bottom: float


@dataclass(frozen=True)
class LabelledImage:
    id: str
    patient: str
    split: str
    image: ImageRef
    labels: tuple[int, ...]  # 0 or 1 for each of NIH_LABELS
    boxes: tuple[Box, ...] = ()


@dataclass(frozen=True)
class Manifest:
    path: Path
    dataset: str  # iu-xray, chestxray14 or studies
    fingerprint: str
    rows: int
    splits: dict[str, int]
    excluded: dict[str, int]  # reason: count
    published_split: bool  # False where patients were split by hash: such scores don't compare with published ones
    synthetic: bool


@dataclass(frozen=True)
class Exclusion:
    """A study or labelled image that was read but not kept."""

    id: str
    reason: str
    detail: str = ""
