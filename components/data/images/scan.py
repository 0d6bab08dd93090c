"""The facts that ingestion needs about each image file, cached so that an unchanged file is never opened again.

While an image is decoded, its resized copies are stored too, so that no later step has to decode it.
"""

import base64
import hashlib
import json
import os
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from glve_cedt.components.data.images import view_classifier
from glve_cedt.components.data.images.likeness import signature
from glve_cedt.components.data.images.loading import load_radiograph, read_image_bytes
from glve_cedt.components.data.images.pixels import RESIZED, Pixels
from glve_cedt.components.data.ingestion.result_cache import Glance, ResultCache
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.space import require_space
from glve_cedt.infra.storage.workspace import Workspace

USUAL_SIDE = 256  # at which `cpu` and `paper` cache images by default
IMAGES = "images"
UNREADABLE = "can't be read"


class ImageFacts(NamedTuple):
    sha256: str = ""
    signature: bytes = b""  # of the decoded image, so the same in every lossless format
    width: int = 0
    height: int = 0
    brightness: float = 0.0  # mean and deviation of a thumbnail, from 0 to 1
    contrast: float = 0.0
    lateral: float = 0.0  # log-odds
    view: str = ""  # as its DICOM header states it
    is_derived: bool = False
    warning: str = ""
    skipped: str = ""  # set if its DICOM header says that it is not a frontal or lateral chest radiograph
    problem: str = ""  # why it can't be used


def scan_images(
    paths: Iterable[str], workspace: Workspace, sides: Collection[int] | None = (), glance: Glance | None = None
) -> dict[str, ImageFacts]:
    """New images are cached at the `sides`. If those aren't known yet, large images are cached at the usual one."""
    least_side = USUAL_SIDE if sides is None else 0
    caches = [Pixels.of(workspace, side) for side in ([USUAL_SIDE] if sides is None else sides)]

    def check_room(images: int) -> None:
        require_space(workspace.cache, {RESIZED: images * sum(side**2 for side in sides or ())})

    facts = {}
    keys = {}
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116
            keys[path] = json.dumps([path, status.st_size, status.st_mtime_ns, status.st_ctime_ns])
        except OSError as error:
            facts[path] = ImageFacts(problem=f"{UNREADABLE}: {error.strerror}.")
    examine = partial(_examine, caches, least_side)
    examined = ResultCache(IMAGES, __name__, workspace, _is_cacheable, check_room).results(examine, keys, glance)
    facts |= {path: ImageFacts(row[0], base64.b64decode(row[1]), *row[2:]) for path, row in examined}
    for number, path in enumerate(glance.stand_ins & facts.keys() if glance else (), start=1):
        # It is no duplicate of the image that stands in for it, and its view is in doubt.
        facts[path] = facts[path]._replace(
            signature=hashlib.sha256(os.fsencode(path)).digest(), lateral=-1 / number, view=""
        )
    return facts


def _is_cacheable(row: list[Any]) -> bool:
    """A failure to read the file isn't cached, since a disk may recover."""
    return not ImageFacts(*row).problem.startswith(UNREADABLE)


def _examine(caches: Sequence[Pixels], least_side: int, path: str) -> tuple[object, ...]:
    """The fields of ImageFacts, in JSON's types."""
    facts = _facts(caches, least_side, path)
    return facts.sha256, base64.b64encode(facts.signature).decode(), *facts[2:]


def _facts(caches: Sequence[Pixels], least_side: int, path: str) -> ImageFacts:
    try:
        data = read_image_bytes(Path(path))
        radiograph = load_radiograph(data, path)
    except InputError as error:
        return ImageFacts(problem=str(error).removeprefix(f"{path} "))
    image, sha256 = radiograph.image, hashlib.sha256(data).hexdigest()
    for pixels in () if radiograph.skipped or max(image.size) < least_side else caches:
        pixels.add(sha256, image)
    thumbnail = view_classifier.thumbnail(image)
    return ImageFacts(
        sha256=sha256,
        signature=signature(image),
        width=image.width,
        height=image.height,
        brightness=round(float(thumbnail.mean()), 4),
        contrast=round(float(thumbnail.std()), 4),
        lateral=view_classifier.lateral_odds(thumbnail),
        view=radiograph.view,
        is_derived=radiograph.is_derived,
        warning=" ".join(radiograph.warnings),
        skipped=radiograph.skipped,
    )
