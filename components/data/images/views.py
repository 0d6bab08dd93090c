"""Telling a frontal radiograph from a lateral one: a logistic regression on its coarsest cosine components.

A frontal chest is symmetric, with a bright column between two dark ones; a lateral one is not. Components that
change sign in a mirror count by their size alone, so it doesn't matter which way a patient faces.
benchmarks/views.py fits the weights and measures them. Exported models carry this file.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image

SIZE = 32
ROWS, COLUMNS = 6, 9  # vertical and horizontal frequencies
DOUBT = 3.0  # log-odds within which a study's other image may overrule the classifier

# fmt: off
BIAS = -1.12
WEIGHTS = (
    ( -0.00,   0.73,  -4.77,  13.21, -18.24,   2.99,  26.32,  -6.38,  -1.04),
    (  9.01,  16.98, -30.57,  13.53,   0.29,  -4.44,  19.15,  -2.51,   2.73),
    ( 10.35,   4.70,  -4.01,  19.52,  10.34,   0.36,   3.20,  -2.47,   3.58),
    ( 16.37,  13.13,  13.04,   7.33,  -3.55,  -0.11,  -0.54,  -0.86,   0.36),
    (  2.54,   4.16,  20.08,   4.61, -14.06,   1.54,   5.48,   3.11,  -1.15),
    (  2.86,   6.09,   0.37,   8.39,   4.34,   5.14,   3.29,   4.50,  -2.81),
)
# fmt: on

_COSINES = np.cos(np.pi * np.outer(np.arange(max(ROWS, COLUMNS)), np.arange(SIZE) + 0.5) / SIZE) / SIZE


def order_views(images: Sequence[Image.Image]) -> tuple[Image.Image | None, Image.Image | None]:
    """A study's frontal and lateral image, whatever their order. A view that it lacks is None."""
    frontal, lateral = choose_views([lateral_odds(thumbnail(image)) for image in images])
    return None if frontal is None else images[frontal], None if lateral is None else images[lateral]


def choose_views(odds: Sequence[float]) -> tuple[int | None, int | None]:
    """The positions of the first frontal and the first lateral image, given each one's log-odds of being lateral."""
    is_lateral = [value > 0 for value in odds]
    if len(odds) > 1 and len(set(is_lateral)) == 1:
        # Nearly every study of two images has one of each view.
        doubtful = int(np.argmin(np.abs(odds)))
        if abs(odds[doubtful]) < DOUBT and len(set(odds)) > 1:
            is_lateral[doubtful] = not is_lateral[doubtful]
    frontal, lateral = (is_lateral.index(view) if view in is_lateral else None for view in (False, True))
    return frontal, lateral


def thumbnail(image: Image.Image) -> np.ndarray:
    return np.asarray(image.resize((SIZE, SIZE), Image.Resampling.BOX).convert("L")) / 255


def features(thumbnail: np.ndarray) -> np.ndarray:
    centred = thumbnail - thumbnail.mean()
    components = _COSINES[:ROWS] @ centred @ _COSINES[:COLUMNS].T / (centred.std() + 1e-6)  # [ROWS, COLUMNS]
    components[:, 1::2] = np.abs(components[:, 1::2])
    return components.ravel()


def lateral_odds(thumbnail: np.ndarray) -> float:
    return float(features(thumbnail) @ np.ravel(WEIGHTS) + BIAS)
