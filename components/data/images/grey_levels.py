"""From pixel values of any depth to the 256 grey levels that the model sees.

Neither the declared depth nor the extreme values say where the anatomy lies: detectors use a part of their range, and
hot pixels, markers and padding lie far outside it. So the range comes from the pixels themselves.
"""

import math

import numpy as np

BULK = (1, 99)  # the percentiles between which the bulk of the pixels lies
MARGIN = 0.25  # of the bulk's width. A value further from the bulk is an outlier.
SAMPLE = 2**18  # pixels, which are enough for percentiles
MIN_CONTRAST = 0.25  # of the grey scale, for the bulk under a window
MAX_CLIPPED = 0.75  # of the pixels, at one end of a window
WIDENINGS = (2, 4, 8, 16, 32, 64, 128, 256, 257)  # the factors by which programs save 8 bits in more


def stretched(values: np.ndarray, anatomy: np.ndarray | None = None) -> np.ndarray:
    """Scale the values so that their range without outliers is 0 to 1. `anatomy` is false for known padding."""
    counted = values[np.isfinite(values) if anatomy is None else anatomy]
    if not counted.size:
        return np.zeros(values.shape)
    if factor := _widening(counted):
        return values / np.float32(255 * factor)
    low, high = np.percentile(_sample(counted[_inner(counted)]), BULK)
    margin = math.inf if high == low else MARGIN * (high - low)
    kept = counted[(counted >= low - margin) & (counted <= high + margin)]
    black, white = float(kept.min()), float(kept.max())
    return (values.astype(np.float32) - black) / (1 if white == black else white - black)


def shows_the_anatomy(values: np.ndarray, windowed: np.ndarray) -> bool:
    """Whether a window, which maps `values` to `windowed`, leaves them neither flat nor mostly black or white."""
    shown = _sample(windowed[_inner(values)]).clip(0, 1)
    clipped = max(np.mean(shown < 1 / 255), np.mean(shown > 254 / 255))
    return bool(clipped <= MAX_CLIPPED and contrast(shown) >= MIN_CONTRAST)


def contrast(values: np.ndarray) -> float:
    """The distance between the BULK percentiles."""
    return float(np.ptp(np.percentile(_sample(values), BULK)))


def eight_bits(unit: np.ndarray) -> np.ndarray:
    return (np.nan_to_num(unit).clip(0, 1) * 255).round().astype(np.uint8)


def luminance(colours: np.ndarray) -> np.ndarray:
    """Convert [rows, columns, channels] to grey, with Pillow's weights. Alpha is dropped."""
    if colours.shape[2] < 3:
        return colours[..., 0]
    return (colours[..., :3] @ np.array([0.299, 0.587, 0.114], np.float32)).round().astype(colours.dtype)


def _widening(values: np.ndarray) -> int | None:
    """The factor by which an 8-bit image was scaled to these values, if any. It must load alike at any bit depth."""
    if values.dtype.kind == "f" or values.min() < 0:
        return None
    factor = int(np.gcd.reduce(_sample(values)))
    return factor if factor in WIDENINGS and values.max() <= 255 * factor else None


def _inner(values: np.ndarray) -> np.ndarray:
    """A mask without the least and greatest values. Borders and markers have those, and may cover much of the image."""
    inner = (values > values.min()) & (values < values.max())
    return inner if inner.any() else ~inner


def _sample(values: np.ndarray) -> np.ndarray:
    return values.ravel()[:: (values.size // SAMPLE) | 1]  # an odd step doesn't keep to a few columns
