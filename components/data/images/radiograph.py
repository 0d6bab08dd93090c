"""A decoded image, and the limit on its size."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from PIL import Image

from glve_cedt.components.data.images.views import NO_USABLE_VIEW, is_other_view
from glve_cedt.infra.errors import InputError

if TYPE_CHECKING:
    from glve_cedt.components.data.images.dicom_headers import Header

MAX_PIXELS = 64_000_000  # the largest detectors give about 20 million


@dataclass(frozen=True)
class Radiograph:
    image: Image.Image  # 8-bit grey, bone white
    name: str  # what messages call it
    view: str = ""  # as its DICOM header states it
    warnings: tuple[str, ...] = ()
    header: "Header | None" = field(default=None, repr=False)  # of a DICOM file

    @property
    def is_derived(self) -> bool:
        return bool(self.header and self.header.is_derived)

    @property
    def skipped(self) -> str:
        """The header's reason to skip the image. It is empty for a frontal or lateral chest radiograph."""
        if not self.header:
            return ""
        return self.header.skipped_if_named or (NO_USABLE_VIEW if is_other_view(self.header.view) else "")


def check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"{name} is {width} × {height}, over the limit of {MAX_PIXELS:,} pixels. Scale it down.")
