"""A stored reader's description, which is read without the weights.

Beside the calibration it has a profile of the studies that set the thresholds, to compare a site's studies with.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.assessment import Assessments, Calibration
from glve_cedt.components.reader.localisation import SIDE, ZONE, Bounds, MapScore, PlaceScore
from glve_cedt.components.reader.old_formats import upgrade_reader
from glve_cedt.components.reader.targets import rows_by_dataset
from glve_cedt.infra.storage.descriptions import read_description, write_description

COMPACT_WIDTH = 64
MIN_STUDIES = 20  # so that a mean says nothing of one patient
MIN_FOR_AXES = 15  # studies
MAIN_COMPONENTS = 16  # distances use only the leading principal components, which are less noisy
FAR = 1.5  # standard deviations, beyond the distance that chance gives

FORMAT_VERSION = 3
READER_FILE = "reader.json"
READER_FOLDER = "reader"  # inside a model that has a writer too


@dataclass(frozen=True)
class Profile:
    """Means over one data set."""

    studies: int
    features: tuple[float, ...]  # compact
    probabilities: dict[str, float]
    age: float | None


class Nearest(NamedTuple):
    dataset: str
    distance: float  # between the mean features, in the site's standard deviations
    is_far: bool


def nearest_profile(profiles: Mapping[str, Profile], features: np.ndarray) -> Nearest | None:
    """The data set that is most like a site's compact `features`. None if there are too few of either."""
    if not profiles or len(features) < MIN_FOR_AXES:
        return None
    centre, axes = principal_axes(features, MAIN_COMPONENTS)

    def distance(dataset: str) -> float:
        other = np.pad(profiles[dataset].features, (0, len(centre) - len(profiles[dataset].features)))
        return float(np.linalg.norm((other - centre) @ axes))

    nearest = min(profiles, key=distance)
    by_chance = (axes.shape[1] * (1 / len(features) + 1 / profiles[nearest].studies)) ** 0.5
    return Nearest(nearest, distance(nearest), distance(nearest) >= FAR + by_chance)


def principal_axes(values: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The centre, and axes [width, components] along which the values have a variance of 1."""
    if len(values) < MIN_FOR_AXES:
        return np.zeros(values.shape[1]), np.zeros((values.shape[1], 0))
    variances, axes = np.linalg.eigh(np.cov(values.T))
    kept = np.flatnonzero(variances > 1e-6 * variances.max())[::-1][:most]
    return values.mean(axis=0), axes[:, kept] / np.sqrt(variances[kept])


def compact(features: np.ndarray) -> np.ndarray:
    """[..., width] to at most COMPACT_WIDTH, by a fixed random projection. It keeps the main principal components."""
    width = features.shape[-1]
    return features @ _projection(width) if width > COMPACT_WIDTH else features


@cache
def _projection(width: int) -> np.ndarray:
    """Logs depend on it for good, and NumPy has promised never to change this generator."""
    return np.random.RandomState(0).standard_normal((width, COMPACT_WIDTH)) / width**0.5


def profiles(
    studies: Sequence[Study], assessments: Assessments, features: np.ndarray, members: np.ndarray | None = None
) -> dict[str, Profile]:
    """By data set. `members` says which one gave each study's features, where it was not all of them together."""
    found = {}
    for dataset, rows in rows_by_dataset(studies).items():
        if len(rows) >= MIN_STUDIES:
            ages = [age for row in rows if (age := studies[row].age) is not None]
            columns = zip(assessments.findings, assessments.probabilities[rows].T, strict=True)
            means = {finding: float(np.nanmean(column)) for finding, column in columns if not np.isnan(column).all()}
            folds = (
                [rows] if members is None else [rows[members[rows] == member] for member in np.unique(members[rows])]
            )
            centre = tuple(compact(np.mean([features[fold].mean(axis=0) for fold in folds], axis=0)).tolist())
            found[dataset] = Profile(len(rows), centre, means, fmean(ages) if len(ages) >= MIN_STUDIES else None)
    return found


@dataclass(frozen=True)
class ReaderDescription:
    ensemble: str  # the fingerprint of the members' files
    synthetic: bool
    calibration: Calibration
    mean_boxes: dict[str, Bounds]
    maps: dict[str, MapScore]  # on the training patients, each by the member that left them out
    sides: dict[str, PlaceScore] = field(default_factory=dict)  # likewise
    ages: tuple[float, float] | None = None  # the youngest and the oldest patients that it reads, if it knows ages
    profiles: dict[str, Profile] = field(default_factory=dict)  # by data set
    zones: dict[str, PlaceScore] = field(default_factory=dict)  # as `sides`

    @classmethod
    def load(cls, folder: Path) -> "ReaderDescription":
        with read_description(folder / READER_FILE, cls, FORMAT_VERSION, upgrade_reader) as description:
            return description

    def save(self, folder: Path) -> None:
        write_description(folder / READER_FILE, self, FORMAT_VERSION)

    @property
    def findings(self) -> tuple[str, ...]:
        return tuple(self.calibration.rules)

    @property
    def shown_maps(self) -> list[str]:
        return [finding for finding, score in self.maps.items() if score.wins]

    def places(self, peaks: np.ndarray) -> dict[str, str]:
        """Such as "left" or "left lower zone", as far as each finding's map is reliable. `peaks` is [findings, 2]."""
        told = defaultdict(list)
        for axis, scores in ((SIDE, self.sides), (ZONE, self.zones)):
            for finding, score in scores.items():
                place = axis.place_at(peaks[self.findings.index(finding)])
                if place and score.is_reliable:
                    told[finding].append(place)
        return {finding: " ".join(words) for finding, words in told.items()}


def reader_folder(model: Path) -> Path | None:
    """Where a model's calibrated reader lies, if it has one."""
    return next((folder for folder in (model, model / READER_FOLDER) if (folder / READER_FILE).is_file()), None)
