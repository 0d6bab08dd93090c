"""From the images that a user gives for a study to the ones that the model reads, with what the user should know."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from glve_cedt.components.data.images.grey_levels import contrast
from glve_cedt.components.data.images.loading import ImageSource, load_radiograph, to_square
from glve_cedt.components.data.images.radiograph import Radiograph
from glve_cedt.components.data.images.view_classifier import lateral_odds, thumbnail
from glve_cedt.components.data.images.views import Clues, choose_views

ORDINALS = ("first", "second")
FLAT = 24  # grey levels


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


def prepare_study(given: Sequence[GivenImage], sides: Collection[int]) -> PreparedStudy:
    loaded = [_load(one.source, at) for at, one in enumerate(given)]
    clues = [
        Clues(radiograph.name, lateral_odds(thumbnail(radiograph.image)), one.view, radiograph.view)
        for one, radiograph in zip(given, loaded, strict=True)
    ]
    choice = choose_views(clues)
    chosen = [
        ChosenImage(view, at, loaded[at].name, {side: to_square(loaded[at].image, side) for side in sides})
        for view, at in choice.positions.items()
    ]
    warnings = [*(warning for one in chosen for warning in _image_warnings(loaded[one.position])), *choice.warnings]
    if len(given) > len(ORDINALS):
        warnings.append(
            f"Of {len(given)} images, only {' and '.join(one.name for one in chosen)} could be read as a study."
        )
    elif len(chosen) < len(given):
        verb = "are" if all(one.stated for one in clues) else "look like"
        warnings.append(
            f"Both images {verb} {chosen[0].view} views, so only the {ORDINALS[chosen[0].position]} was read."
        )
    return PreparedStudy(chosen, warnings)


def _load(source: ImageSource, position: int) -> Radiograph:
    return load_radiograph(
        source, f"The {ORDINALS[position]} image" if isinstance(source, bytes | Image.Image) else None
    )


def _image_warnings(radiograph: Radiograph) -> list[str]:
    if contrast(np.asarray(radiograph.image)) < FLAT:
        return [*radiograph.warnings, f"{radiograph.name} is blank or has almost no contrast. Don't trust the report."]
    return list(radiograph.warnings)
