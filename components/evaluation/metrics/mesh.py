"""The Open-i curators' MeSH codes as findings, to measure the labeller by. No training step may see them."""

from collections.abc import Sequence
from typing import NamedTuple


class Code(NamedTuple):
    """A heading. Where qualifiers are named, a code needs one of `needs` and none of `unless`."""

    heading: str
    needs: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()


ENLARGED = ("enlarged", "borderline", "prominent")
OUTSIDE_THE_LUNG = ("breast", "ribs", "sternum", "spine", "thoracic vertebrae", "humerus", "shoulder", "abdomen")

CODES = {
    "enlarged_cardiomediastinum": (Code("Mediastinum", needs=ENLARGED),),
    "cardiomegaly": (
        Code("Cardiomegaly"),
        Code("Cardiac Shadow", needs=ENLARGED),
        Code("Heart", needs=ENLARGED),
        Code("Heart Atria", needs=ENLARGED),
        Code("Heart Ventricles", needs=ENLARGED),
    ),
    "lung_opacity": (
        Code("Opacity", unless=OUTSIDE_THE_LUNG),
        Code("Density", unless=OUTSIDE_THE_LUNG),
        Code("Airspace Disease"),
        Code("Infiltrate"),
    ),
    "lung_lesion": (Code("Nodule", unless=OUTSIDE_THE_LUNG), Code("Mass", unless=OUTSIDE_THE_LUNG)),
    "edema": (Code("Pulmonary Edema"), Code("Pulmonary Congestion"), Code("Heart Failure")),
    "consolidation": (Code("Consolidation"),),
    "pneumonia": (Code("Pneumonia"),),
    "atelectasis": (Code("Pulmonary Atelectasis"),),
    "pneumothorax": (Code("Pneumothorax"), Code("Hydropneumothorax"), Code("Hemopneumothorax")),
    "pleural_effusion": (
        Code("Pleural Effusion"),
        Code("Hemothorax"),
        Code("Hydropneumothorax"),
        Code("Hemopneumothorax"),
    ),
    "pleural_other": (Code("Thickening", needs=("pleura",)),),
    "fracture": (Code("Fractures, Bone"),),
    "support_devices": (
        Code("Catheters, Indwelling"),
        Code("Tube, Inserted"),
        Code("Implanted Medical Device"),
        Code("Medical Device"),
        Code("Stents"),
    ),
    "no_finding": (Code("normal"),),
}
MESH_FINDINGS = tuple(CODES)


def mesh_findings(codes: Sequence[str]) -> frozenset[str]:
    """The findings that a study's `MeSH/major` strings, such as "Cardiomegaly/mild", stand for."""
    parsed = [[" ".join(part.lower().split()) for part in code.split("/")] for code in codes]
    return frozenset(
        finding
        for finding, wanted in CODES.items()
        for heading, *qualifiers in parsed
        if any(_matches(code, heading, set(qualifiers)) for code in wanted)
    )


def _matches(code: Code, heading: str, qualifiers: set[str]) -> bool:
    has_needed = not code.needs or not qualifiers.isdisjoint(code.needs)
    return heading == code.heading.lower() and has_needed and qualifiers.isdisjoint(code.unless)
