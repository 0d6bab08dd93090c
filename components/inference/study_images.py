"""Preparing the images that a user gives for a study: decoding them and choosing the views. It needs no PyTorch."""

from collections.abc import Callable, Collection, Sequence
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np

from glve_cedt.components.data.images.dicom_headers import OTHER_BODY_PART, StudyFacts, of_different_patients
from glve_cedt.components.data.images.loading import ImageSource, load_radiograph, to_square
from glve_cedt.components.data.images.radiograph import Radiograph, contrast
from glve_cedt.components.data.images.views import Clues, choose_views, lateral_odds, thumbnail
from glve_cedt.infra.errors import InputError

ORDINALS = ("first", "second")
FLAT = 24  # grey levels, under which an image is blank


class NotAChest(InputError):
    """The input check has refused a study."""


class GivenImage(NamedTuple):
    source: ImageSource
    view: str = ""  # as a column, a form's field or an option states it


class ChosenImage(NamedTuple):
    view: str
    position: int  # among the images that were given
    name: str  # what messages call it
    squares: dict[int, np.ndarray]  # uint8, by their side


class PreparedStudy(NamedTuple):
    images: list[ChosenImage]  # at most one of each view, the frontal first
    warnings: list[str]
    id: str = ""
    facts: StudyFacts = StudyFacts()
    faults: frozenset[str] = frozenset()  # that the input check has found


Decoder = Callable[[Sequence[GivenImage]], PreparedStudy]


def prepare_study(given: Sequence[GivenImage], sides: Collection[int], refuse: bool = True) -> PreparedStudy:
    """`sides` are the sizes of the squares that the networks take. Without `refuse`, any image is read."""
    loaded = [_load(image.source, at) for at, image in enumerate(given)]
    if of_different_patients(radiograph.header for radiograph in loaded):
        raise InputError("The images' DICOM headers name different patients. Give one patient's images at a time.")
    allowed = ("",) if refuse else ("", OTHER_BODY_PART)
    skipped = [_why_skipped(radiograph) for radiograph in loaded if radiograph.skipped not in allowed]
    if len(skipped) == len(loaded):
        raise InputError(" ".join(skipped))
    usable = [at for at, radiograph in enumerate(loaded) if radiograph.skipped in allowed]
    headers = [loaded[at].header for at in usable]
    if len({header.study for header in headers if header and header.study}) > 1:
        raise InputError("The images' DICOM headers name different studies. Give one study's images at a time.")
    clues = [_clues(loaded[at], given[at].view) for at in usable]
    choice = choose_views(clues)
    positions = {view: usable[among_usable] for view, among_usable in choice.positions.items()}
    chosen = [
        ChosenImage(view, at, loaded[at].name, {side: to_square(loaded[at].image, side) for side in sides})
        for view, at in positions.items()
    ]
    warnings = [f"{reason} It was left out." for reason in skipped]
    used = [loaded[at] for at in positions.values()]
    for radiograph in used:
        warnings += radiograph.warnings
        if contrast(radiograph.image) < FLAT:
            warnings.append(refused_or_warned(radiograph.name, "it is blank, or has almost no contrast", refuse))
    warnings += choice.warnings
    if len(given) > len(ORDINALS):
        names = " and ".join(image.name for image in chosen)
        warnings.append(f"Of {len(given)} images, only {names} could be read as a study.")
    elif len(chosen) < len(usable):
        verb = "are" if all(clue.stated for clue in clues) else "look like"
        warnings.append(
            f"Both images {verb} {chosen[0].view} views, so only the {ORDINALS[chosen[0].position]} was read."
        )
    facts = reduce(StudyFacts.or_else, (StudyFacts.of(radiograph.header) for radiograph in used))
    return PreparedStudy(chosen, warnings, facts=facts)


def refused_or_warned(image: str, cause: str, refuse: bool) -> str:
    """Raises NotAChest or, if the input check is off, returns the warning."""
    failure = f"{image} failed the input check: {cause}."
    if refuse:
        raise NotAChest(
            f"{failure} If it is a chest X-ray, turn the check off: --no-input-check, or input_check=false."
        )
    return f"{failure} Don't trust the report."


def _load(source: ImageSource, position: int) -> Radiograph:
    return load_radiograph(
        source, None if isinstance(source, str | Path | Radiograph) else f"The {ORDINALS[position]} image"
    )


def _clues(radiograph: Radiograph, given_view: str) -> Clues:
    odds = lateral_odds(thumbnail(radiograph.image))
    return Clues(radiograph.name, odds, given_view, radiograph.view, radiograph.is_derived)


def _why_skipped(radiograph: Radiograph) -> str:
    return f"{radiograph.name} is no chest radiograph that can be read, by its DICOM header ({radiograph.skipped})."
