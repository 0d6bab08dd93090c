"""Whether a reader knows studies like these: its input check, and the ages that it was trained on."""

import math
from collections.abc import Sequence

from glve_cedt.components.data.images.batches import inference_batch
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.inference.stored_model import Reader
from glve_cedt.components.inference.study_images import ChosenImage, NotAChest, PreparedStudy, refused_or_warned
from glve_cedt.components.reader.description import ReaderDescription
from glve_cedt.components.reader.input_check.model import InputFaults
from glve_cedt.infra.errors import InputError

WARNINGS = {
    "turned": "{} looks turned on its side or upside down. Set it upright.",
    "inverted": "{} looks inverted, with black bones. Invert it.",
    "unfamiliar": "{} is unlike the model's training films, so its probabilities may not hold.",
}


def is_checked(reader: Reader, view: str) -> bool:
    """A view that the reader never reads is not checked: the check has seen no chest in that view."""
    tested = reader.description.calibration.tested_views
    return view in tested or not tested


def check_studies(reader: Reader, studies: Sequence[PreparedStudy], refuse: bool) -> list[PreparedStudy | InputError]:
    """Each study with its warnings. With `refuse`, one with an image that is no chest X-ray gives an error instead."""
    checked = [[image for image in study.images if is_checked(reader, image.view)] for study in studies]
    squares = [image.squares[reader.input_check.spec.backbone.resize] for images in checked for image in images]
    batches = in_batches(squares, inference_batch(reader.device))
    faults = (found for batch in batches for found in reader.input_check.judge(batch))
    return [
        _with_faults(reader, study, [(image, next(faults)) for image in images], refuse)
        for study, images in zip(studies, checked, strict=True)
    ]


def _with_faults(
    reader: Reader, study: PreparedStudy, judged: Sequence[tuple[ChosenImage, InputFaults]], refuse: bool
) -> PreparedStudy | InputError:
    warnings = list(study.warnings)
    for image, faults in judged:
        if not faults.not_chest:
            ending = "" if refuse else " Don't trust the report."
            warnings += [text.format(image.name) + ending for name, text in WARNINGS.items() if name in faults.found]
            continue
        cause = "it doesn't look like a chest X-ray"
        if reader.description.synthetic:
            cause += " of the kind that this model knows, which is drawn phantoms"
        try:
            warnings.append(refused_or_warned(image.name, cause, refuse))
        except NotAChest as refusal:
            return refusal.with_traceback(None)
    return study._replace(warnings=warnings, faults=frozenset().union(*(faults.found for _, faults in judged)))


def age_warning(description: ReaderDescription, age: float | None) -> list[str]:
    if age is None or not description.ages or description.ages[0] <= math.floor(age) <= description.ages[1]:
        return []
    youngest, oldest = description.ages
    return [f"The patient's age is outside those that the model was trained on, {youngest:g} to {oldest:g} years."]
