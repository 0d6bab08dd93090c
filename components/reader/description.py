"""A stored reader's description, with its calibration. It is read without the weights."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import ndtri

from glve_cedt.components.reader.assessment import Calibration
from glve_cedt.components.reader.maps import Bounds, MapScore
from glve_cedt.components.reader.places import SIDE, ZONE, PlaceScore
from glve_cedt.components.reader.profile import Profile
from glve_cedt.infra.storage.descriptions import read_description, write_description

FORMAT_VERSION = 3  # 2 has no unverified rules, and no zones. For 1, see `_from_format_1`.
READER_FILE = "reader.json"
READER_FOLDER = "reader"  # inside a model that has a writer too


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
        with read_description(folder / READER_FILE, cls, FORMAT_VERSION, _from_format_1) as description:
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


def _from_format_1(stored: dict[str, Any]) -> None:
    """Its threshold for `present` is now the conventional style's. Its bands are the default ones, unchecked.

    It doesn't record how many studies a denial rules out. With normally distributed logits, that is at least half of
    those without the finding just where the AUROC passes the test below.
    """
    if stored["format_version"] > 1:
        return
    calibration = stored["calibration"]
    for rules in calibration["rules"].values():
        for rule in rules.values():
            rule["conventional_above"] = rule.pop("present_above")
            if 2**0.5 * ndtri(rule["auroc"]) < ndtri(1 - calibration["max_miss"]):
                rule.update(absent_below=None, bound_holds_on=())


def reader_folder(model: Path) -> Path | None:
    """Where a model's calibrated reader lies, if it has one."""
    return next((folder for folder in (model, model / READER_FOLDER) if (folder / READER_FILE).is_file()), None)
