"""Applying a reader's input check to studies."""

from collections.abc import Sequence

from glve_cedt.components.data.images.batches import inference_batch
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.inference.stored_model import Reader
from glve_cedt.components.inference.study_images import ChosenImage, PreparedStudy
from glve_cedt.components.reader.input_check.model import InputFaults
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
            warnings += [text.format(image.name) for name, text in WARNINGS.items() if getattr(faults, name)]
            continue
        failure = f"{image.name} failed the input check: it doesn't look like a chest X-ray"
        if reader.description.synthetic:
            failure += " of the kind that this model knows, which is drawn phantoms"
        if refuse:
            return InputError(f"{failure}. If it is one, turn the check off: --no-input-check, or input_check=false.")
        warnings.append(f"{failure}. Don't trust the report.")
    return study._replace(warnings=warnings)
