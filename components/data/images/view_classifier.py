"""Telling a frontal radiograph from a lateral one, with a CNN so small that NumPy runs it.

benchmarks/views.py fits the weights, which lie beside this file, and measures them.
"""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from safetensors.numpy import load_file

WEIGHTS = Path(__file__).with_suffix(".safetensors")
SIZE = 32
WIDTHS = (16, 24, 32)  # of the convolutions, each 3 × 3 with a stride of 2
TRIM_SIZE, SAMPLED_SIZE = 96, 576
BORDER_RANGE = 12  # grey levels within which a row or column counts as blank


def thumbnail(image: Image.Image) -> np.ndarray:
    """A [SIZE, SIZE] copy from 0 to 1, without blank borders: exports pad a film to the shape of a screen."""
    if min(image.size) > 2 * SAMPLED_SIZE:  # a full-size film has pixels to spare
        image = image.resize((SAMPLED_SIZE, SAMPLED_SIZE), Image.Resampling.NEAREST)
    small = image.resize((TRIM_SIZE, TRIM_SIZE), Image.Resampling.BOX, reducing_gap=4)
    values = np.asarray(small)
    columns = np.flatnonzero(np.ptp(values, axis=0) > BORDER_RANGE)
    rows = np.flatnonzero(np.ptp(values, axis=1) > BORDER_RANGE)
    box = (columns[0], rows[0], columns[-1] + 1, rows[-1] + 1) if len(columns) and len(rows) else None
    return np.asarray(small.resize((SIZE, SIZE), Image.Resampling.BOX, box), np.float32) / 255


def standardised(thumbnail: np.ndarray) -> np.ndarray:
    return (thumbnail - thumbnail.mean()) / (thumbnail.std() + 1e-3)


def lateral_odds(thumbnail: np.ndarray) -> float:
    """The log-odds of a lateral view, averaged with the mirror image's so that a patient may face either way."""
    weights = _weights()
    grid = standardised(thumbnail)
    cells = np.stack([grid.ravel(), grid[:, ::-1].ravel()])  # [2, rows × columns × channels]
    for layer, patches in enumerate(_patches()):
        cells = cells.take(patches, axis=1) @ weights[f"{layer}.weight"] + weights[f"{layer}.bias"]
        cells = np.maximum(cells, 0).reshape(2, -1)
    return float((cells @ weights["head.weight"] + weights["head.bias"]).sum() / 2)


@cache
def _patches() -> list[np.ndarray]:
    """For each convolution, [output cells, channels × 3 × 3] indices into its flat input."""
    patches = []
    side = SIZE
    for channels in (1, *WIDTHS[:-1]):
        places = np.arange(side * side * channels).reshape(side, side, channels)
        windows = sliding_window_view(places, (3, 3), axis=(0, 1))[::2, ::2]
        side = len(windows)
        patches.append(windows.reshape(side * side, -1))
    return patches


@cache
def _weights() -> dict[str, np.ndarray]:
    return load_file(WEIGHTS)
