"""Recognising the same picture in two files, even after it was encoded again or resized.

Two chests can share their outline, but not their texture. So a signature has both: the outline finds the few images
worth comparing, and the texture decides. benchmarks/leaks.py measures both kinds of error.
"""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from PIL import Image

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
