"""A decoded image, and the limit on its size."""

from dataclasses import dataclass

from PIL import Image

from glve_cedt.infra.errors import InputError

MAX_PIXELS = 64_000_000  # the largest detectors give about 20 million


@dataclass(frozen=True)
class Radiograph:
    image: Image.Image  # 8-bit grey, bone white
    name: str  # what messages call it
    view: str = ""  # as its DICOM header states it
    warnings: tuple[str, ...] = ()


def check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"{name} is {width} × {height}, over the limit of {MAX_PIXELS:,} pixels. Scale it down.")
