"""A summary of the studies that set a reader's thresholds, for monitoring to compare a site's with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean
from typing import NamedTuple

import numpy as np

from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.assessment import Assessments
from glve_cedt.components.reader.targets import rows_by_dataset

COMPACT_WIDTH = 64
MIN_STUDIES = 20  # so that a mean says nothing of one patient
MIN_FOR_AXES = 15  # studies
MAIN_COMPONENTS = 16  # distances use only the leading principal components, which are less noisy
FAR = 1.5  # standard deviations, beyond the distance that chance gives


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
