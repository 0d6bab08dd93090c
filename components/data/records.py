"""The records that steps pass around: a study with its labels, and a manifest."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import lru_cache
from pathlib import Path

OWN = "own"
WITH_OWN_TABLE = ("studies", "dicom")  # the kinds of source that hold a user's own patients
SPLITS = ("train", "val", "test")
VIEWS = ("frontal", "lateral")
MAX_REPORT_CHARACTERS = 20_000  # IU X-ray's longest has about 1,000

Labels = tuple[tuple[str, str], ...]  # sorted pairs of a finding and present, absent or uncertain; others are unknown


@dataclass(frozen=True, slots=True)
class ImageRef:
    uri: str
    view: str
    sha256: str
    signature: bytes = b""  # identifies the same picture in another file. Manifests of format 1 have none.

    @property
    def fingerprint(self) -> str:
        """It leaves out the path, so that moving a data set retrains nothing."""
        return f"{self.view} {self.sha256}"


@dataclass(frozen=True)
class Box:
    """A box around a finding, in fractions of the image's width and height."""

    label: str
    left: float
    top: float
    right: float
    bottom: float


@dataclass(frozen=True, slots=True)
class Study:
    """The record of every data set. It has at most one image of each view, the frontal first."""

    id: str
    patient: str
    split: str
    images: tuple[ImageRef, ...] = ()
    report: str = ""  # the findings section or, in the manifest that a model is trained on, its `text.section`
    impression: str = ""
    mesh: tuple[str, ...] = ()  # the curators' codes: for evaluation only, never for training
    indication: str = ""
    labels: Labels = ()  # as the data set gives them
    report_labels: Labels = ()  # the labeller's, for `report`
    impression_labels: Labels = ()  # the labeller's, for `impression`; after `with_section`, for the other section
    boxes: tuple[Box, ...] = ()
    sex: str = ""  # F, M or O
    age: float | None = None  # in years
    projection: str = ""  # of the frontal image: PA or AP
    date: str = ""  # YYYY-MM-DD, or YYYY where day and month can't be told apart
    site: str = ""
    dataset: str = ""  # its kind, with `#2` after it for a run's second source of that kind
    # The fingerprint of its split in the manifest that it was read from. A changed copy, by `replace`, has none.
    origin: str = field(default="", init=False, compare=False, repr=False)

    @property
    def fingerprint(self) -> object:
        """What a step's identity hashes: its place in a manifest or, without one, all its fields."""
        return f"{self.origin} {self.id}" if self.origin else [getattr(self, name) for name in STUDY_FIELDS]

    @property
    def kind(self) -> str:
        return self.dataset.partition("#")[0]

    @property
    def person(self) -> tuple[str, str]:
        """A key for the patient. Copies of a public set share their patients, and so do a user's own sources."""
        id_system = OWN if self.kind in WITH_OWN_TABLE else self.kind
        return id_system, self.patient.casefold()


STUDY_FIELDS = tuple(column.name for column in fields(Study) if column.init)


def reports_by_patient(studies: Iterable[Study]) -> list[list[str]]:
    reports: dict[tuple[str, str], list[str]] = {}
    for study in studies:
        reports.setdefault(study.person, []).append(study.report)
    return list(reports.values())


@dataclass(frozen=True)
class Manifest:
    path: Path
    dataset: str  # the kind or, for what a model is trained on, several joined by `+`
    fingerprint: str
    rows: int
    splits: dict[str, int]
    excluded: dict[str, int]  # reason: count
    published_split: bool  # False where patients were split by hash: such scores don't compare with published ones
    synthetic: bool
    counts: dict[str, int] = field(default_factory=dict)  # of studies, by their sections, labels and views
    split_fingerprints: dict[str, str] = field(default_factory=dict)  # also of the reports' labels; from format 3 on


@dataclass(frozen=True)
class Exclusion:
    """A study or a file that was read but not kept."""

    id: str
    reason: str
    detail: str = ""


PRESENT, ABSENT, UNCERTAIN = "present", "absent", "uncertain"
STATES = (PRESENT, ABSENT, UNCERTAIN)
UNMENTIONED = "unmentioned"  # a blank in CheXpert's or MIMIC's table, until the study's report has been labelled
# ChestX-ray14's labels, in the order of the pretrained classifier's outputs, with our names for them.
NIH_LABELS = {
    "Atelectasis": "atelectasis",
    "Cardiomegaly": "cardiomegaly",
    "Effusion": "pleural_effusion",
    "Infiltration": "infiltration",
    "Mass": "mass",
    "Nodule": "nodule",
    "Pneumonia": "pneumonia",
    "Pneumothorax": "pneumothorax",
    "Consolidation": "consolidation",
    "Edema": "edema",
    "Emphysema": "emphysema",
    "Fibrosis": "scarring",
    "Pleural_Thickening": "pleural_other",
    "Hernia": "hernia",
}


def as_labels(states: Mapping[str, str]) -> Labels:
    return interned(tuple(sorted((name, state) for name, state in states.items() if state)))


@lru_cache(maxsize=65_536)
def interned(labels: Labels) -> Labels:
    """Return the same object for equal labels. This saves memory, since a large set has few distinct ones."""
    return labels


@lru_cache(maxsize=65_536)
def joined_labels(first: Labels, second: Labels) -> Labels:
    """Merge the labels of two parts of a report. Present wins over uncertain, and uncertain over absent."""
    weakest_first = sorted((*first, *second), key=lambda label: (ABSENT, UNCERTAIN, PRESENT).index(label[1]))
    return as_labels(dict(weakest_first))


def not_absent(labels: Labels) -> set[str]:
    """The findings that are present or uncertain."""
    return {name for name, state in labels if state != ABSENT}


def nih_labels(labels: Labels) -> list[int]:
    """0 or 1 for each of NIH_LABELS."""
    states = dict(labels)
    return [int(states.get(name) == PRESENT) for name in NIH_LABELS.values()]


def reasons(excluded: Sequence[Exclusion]) -> str:
    counts = Counter(item.reason for item in excluded)
    return ", ".join(f"{count} for {reason}" for reason, count in counts.most_common())
