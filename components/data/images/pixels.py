"""Images decoded and resized once, kept on disk as raw bytes: a file per image, named by its SHA-256."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from glve_cedt.components.data.images.loading import load_image, read_image_bytes, to_square
from glve_cedt.components.data.parallel import map_in_threads
from glve_cedt.components.data.records import ImageRef
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.privacy import name_withheld
from glve_cedt.infra.steps.provenance import code_version
from glve_cedt.infra.storage.files import atomic
from glve_cedt.infra.storage.locks import exclusive
from glve_cedt.infra.storage.space import require_space
from glve_cedt.infra.storage.workspace import Workspace

RESIZED = "resized images"


@dataclass(frozen=True)
class Pixels:
    """pixels[sha256] is uint8 [size, size]. It holds nothing in memory, so loader processes can share it."""

    folder: Path
    size: int

    @classmethod
    def of(cls, workspace: Workspace, size: int) -> "Pixels":
        loader = code_version(load_image.__module__).fingerprint  # another loader may give other pixels
        return cls(workspace.cache / "pixels" / f"{loader}-{size}", size)

    def path(self, sha256: str) -> Path:
        return self.folder / sha256[:2] / sha256

    def __contains__(self, sha256: str) -> bool:
        try:  # without pathlib, which would take most of the time for a large set
            return os.stat(f"{self.folder}/{sha256[:2]}/{sha256}").st_size == self.size**2  # noqa: PTH116
        except FileNotFoundError:
            return False

    def __getitem__(self, sha256: str) -> np.ndarray:
        return np.fromfile(self.path(sha256), np.uint8).reshape(self.size, self.size)

    def add(self, sha256: str, image: Image.Image) -> None:
        if sha256 not in self:
            with atomic(self.path(sha256)) as partial:
                partial.write_bytes(to_square(image, self.size).tobytes())


def cache_pixels(images: Iterable[ImageRef], size: int, workspace: Workspace) -> Pixels:
    cache_at_sizes(images, [size], workspace)
    return Pixels.of(workspace, size)


def cache_at_sizes(images: Iterable[ImageRef], sizes: Iterable[int], workspace: Workspace) -> None:
    """Each image is decoded once, for all the sizes that it is missing at."""
    caches = [Pixels.of(workspace, size) for size in set(sizes)]

    def lacking(image: ImageRef) -> list[Pixels]:
        return [pixels for pixels in caches if image.sha256 not in pixels]

    def store(image: ImageRef) -> None:
        if not lacking(image):  # another worker came first
            return
        with name_withheld(image.uri, "An image of the data"):
            data = read_image_bytes(Path(image.uri))
            if hashlib.sha256(data).hexdigest() != image.sha256:
                raise InputError(f"{image.uri} has changed since it was ingested. Ingest the data again.")
            decoded = load_image(data, image.uri)
        for pixels in caches:
            pixels.add(image.sha256, decoded)

    missing = list({image.sha256: image for image in images if lacking(image)}.values())
    needed = sum(pixels.size**2 for image in missing for pixels in lacking(image))
    require_space(workspace.cache, {RESIZED: needed})
    with exclusive(workspace, "pixels") if missing else nullcontext():
        list(map_in_threads(store, missing, description="Resizing images"))
