"""Decoding each image file once, for the facts that ingestion needs and the resized pixels that training needs.

Both are cached, so an unchanged file is never opened again. The pixels are raw bytes, named by the file's SHA-256.

Among the facts is a signature, which recognises the same picture even after it was encoded again or resized. Two
chests can share their outline, but not their texture. So a signature has both: the outline finds the few images worth
comparing, and the texture decides. benchmarks/leaks.py measures both kinds of error.
"""

import base64
import hashlib
import json
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from glve_cedt.components.data.images.loading import load_image, load_radiograph, read_image_bytes, to_square
from glve_cedt.components.data.images.views import lateral_odds, thumbnail
from glve_cedt.components.data.parallel import map_in_threads
from glve_cedt.components.data.records import ImageRef
from glve_cedt.components.data.result_cache import Glance, ResultCache
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.privacy import name_withheld
from glve_cedt.infra.steps.provenance import code_version
from glve_cedt.infra.storage.files import atomic, require_space
from glve_cedt.infra.storage.workspace import Workspace, exclusive

MIN_SIDE = 48  # a smaller image, or a blank one, is matched only by its exact pixels
REDUCED_SIDE = 340  # a large image is first averaged in blocks, which is quick, to at least this side
SIDE = 32  # of the texture's grid, whose cells take two bits each
FREQUENCIES = 8  # each way, for the outline
OUTLINE_BYTES = 2 * FREQUENCIES**2
SIGNATURE_BYTES = OUTLINE_BYTES + SIDE**2 // 4
FLAT = 0.2  # grey levels by which a cell must differ from its neighbours
# Two signatures match if they reach one of these pairs of outline and texture correlations. Strong compression lowers
# only the texture's, and another window only the outline's. The closest two real films seen reach 0.982 and 0.43.
SAME_PICTURE = np.array([(0.95, 0.8), (0.999, 0.7), (0.99985, 0.4)])
ORDERINGS, NEIGHBOURS = 24, 4


def signature(image: Image.Image) -> bytes:
    """The outline and texture of an 8-bit grey image, or a hash of its pixels if it is too small or flat."""
    if min(image.size) >= MIN_SIDE:
        block = max(1, min(image.size) // REDUCED_SIDE)
        whole = (0, 0, image.width / block, image.height / block)
        grid = np.asarray(image.reduce(block).convert("F").resize((SIDE + 2,) * 2, Image.Resampling.BICUBIC, whole))
        detail = np.diff(np.diff(grid, 2, axis=0), 2, axis=1) / 4
        bits = np.stack([detail > FLAT, detail < -FLAT])
        if bits.sum() >= SIDE**2 / 8:
            outline = (_waves() @ (grid - grid.mean()) @ _waves().T).ravel()
            scaled = (outline / max(np.linalg.norm(outline), 1e-6)).astype("<f2")
            return scaled.tobytes() + np.packbits(bits).tobytes()
    return hashlib.sha256(str(image.size).encode() + image.tobytes()).digest()[:16]


def same_picture_groups(signatures: Sequence[bytes]) -> list[int]:
    """For each signature, a number that it shares with those of the same picture. It takes about linear time."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    distinct = sorted(set(signatures), key=lambda code: (len(code) != SIGNATURE_BYTES, code))  # plain hashes come last
    rows = np.frombuffer(b"".join(code for code in distinct if len(code) == SIGNATURE_BYTES), np.uint8)
    first, second = np.hstack([np.empty((2, 0), int), *_matches(rows.reshape(-1, SIGNATURE_BYTES))])
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(len(distinct), len(distinct)))
    groups = dict(zip(distinct, connected_components(graph, directed=False)[1].tolist(), strict=True))
    return [groups[code] for code in signatures]


def _matches(rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield matching rows as [2, pairs]. Sorting by a random-projection hash makes similar outlines neighbours."""
    if len(rows) < 2:
        return
    outlines = rows[:, :OUTLINE_BYTES].view("<f2").astype(np.float32)
    outlines /= np.linalg.norm(outlines, axis=1, keepdims=True).clip(1e-6)
    textures = np.ascontiguousarray(rows[:, OUTLINE_BYTES:]).view(np.uint64).reshape(len(rows), 2, -1)
    sizes = _count(textures)
    mean = outlines.mean(axis=0)
    random = np.random.default_rng(0)
    for _ in range(ORDERINGS):
        planes = random.standard_normal((FREQUENCIES**2, 64), np.float32)
        order = np.packbits(outlines @ planes > mean @ planes, axis=1).view(">u8")[:, 0].argsort(kind="stable")
        ordered = outlines[order]
        for gap in range(1, min(NEIGHBOURS + 1, len(rows))):
            outline = np.einsum("ij,ij->i", ordered[:-gap], ordered[gap:])
            close = np.flatnonzero(outline >= SAME_PICTURE[:, 0].min())
            pairs = np.stack([order[close], order[close + gap]])
            first, second = textures.take(pairs, axis=0)
            texture = (_count(first & second) - _count(first & second[:, ::-1])) / np.sqrt(sizes[pairs].prod(axis=0))
            both = np.stack([outline[close], texture], axis=1)
            reached = np.asarray(np.all(both[:, None] >= SAME_PICTURE, axis=2))  # [pairs, rows of SAME_PICTURE]
            yield np.compress(np.any(reached, axis=1), pairs, axis=1)


def _count(textures: np.ndarray) -> np.ndarray:
    """Count the set bits in each row of [N, 2, words]. One half marks a row's cells of 1, and the other those of -1."""
    return np.einsum("ijk->i", np.bitwise_count(textures).astype(np.float32))


@cache
def _waves() -> np.ndarray:
    """The lowest cosines, each weighted by its frequency, since all chests are alike in the very lowest."""
    frequencies = np.arange(FREQUENCIES)[:, None]
    places = (np.arange(SIDE + 2) + 0.5) / (SIDE + 2)
    return ((1 + frequencies) * np.cos(np.pi * frequencies * places)).astype(np.float32)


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
    small = thumbnail(image)
    return ImageFacts(
        sha256=sha256,
        signature=signature(image),
        width=image.width,
        height=image.height,
        brightness=round(float(small.mean()), 4),
        contrast=round(float(small.std()), 4),
        lateral=lateral_odds(small),
        view=radiograph.view,
        is_derived=radiograph.is_derived,
        warning=" ".join(radiograph.warnings),
        skipped=radiograph.skipped,
    )
