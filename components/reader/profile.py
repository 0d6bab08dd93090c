"""A summary of the studies that set a reader's thresholds, for monitoring to compare a site's with."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean

import numpy as np

from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.assessment import Assessments
from glve_cedt.components.reader.targets import rows_by_dataset

COMPACT_WIDTH = 64
MIN_STUDIES = 20  # so that a mean says nothing of one patient


@dataclass(frozen=True)
class Profile:
    """Means over one data set."""

    studies: int
    features: tuple[float, ...]  # compact
    probabilities: dict[str, float]
    age: float | None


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
