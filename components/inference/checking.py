"""What the input check means for a study: a refusal, or warnings."""

from collections.abc import Sequence

from glve_cedt.components.inference.study_images import ChosenImage
from glve_cedt.components.reader.model import Reader
from glve_cedt.infra.errors import InputError

WARNINGS = {
    "turned": "{} looks turned on its side or upside down. Set it upright, or don't trust the report.",
    "inverted": "{} looks inverted, with black bones. Invert it, or don't trust the report.",
    "unfamiliar": "{} is unlike the model's training films, so the probabilities and denials may not hold.",
}


def is_checked(reader: Reader, view: str) -> bool:
    """A view that the reader never reads is not checked: the check has seen no chest in that view."""
    tested = reader.description.calibration.tested_views
    return view in tested or not tested


def check_images(reader: Reader, images: Sequence[ChosenImage], refuse: bool) -> list[str]:
    """Returns the warnings. With `refuse`, an image that is no chest X-ray is an error instead."""
    warnings = []
    for image in images:
        if not is_checked(reader, image.view):
            continue
        [faults] = reader.input_check.judge([image.squares[reader.input_check.spec.backbone.resize]])
        if not faults.not_chest:
            warnings += [text.format(image.name) for name, text in WARNINGS.items() if getattr(faults, name)]
            continue
        failure = f"{image.name} failed the input check: it doesn't look like a chest X-ray"
        if reader.description.synthetic:
            failure += " of the kind that this model knows, which is drawn phantoms"
        if refuse:
            raise InputError(f"{failure}. If it is one, turn the check off: --no-input-check, or input_check=false.")
        warnings.append(f"{failure}. Don't trust the report.")
    return warnings
