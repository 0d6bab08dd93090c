"""A decoded image, and the way from pixel values of any depth to the 256 grey levels that the model sees.

Neither the declared depth nor the extreme values say where the anatomy lies: detectors use a part of their range, and
hot pixels, markers and padding lie far outside it. So the range comes from the pixels themselves.
"""

import math
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np
from PIL import Image

from glve_cedt.components.data.images.dicom_headers import Header
from glve_cedt.infra.errors import InputError

MAX_PIXELS = 64_000_000  # the largest detectors give about 20 million


@dataclass(frozen=True)
class Radiograph:
    image: Image.Image  # 8-bit grey, bone white
    name: str  # what messages call it
    view: str = ""  # as its DICOM header states it
    warnings: tuple[str, ...] = ()
    header: Header | None = field(default=None, repr=False)  # of a DICOM file

    @property
    def is_derived(self) -> bool:
        return bool(self.header and self.header.is_derived)

    @property
    def skipped(self) -> str:
        """The header's reason to skip the image. It is empty for a frontal or lateral chest radiograph."""
        return self.header.skipped_if_named if self.header else ""


def check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"{name} is {width} × {height}, over the limit of {MAX_PIXELS:,} pixels. Scale it down.")


BULK = (1, 99)  # the percentiles between which the bulk of the pixels lies
MARGIN = 0.25  # of the bulk's width. A value further from the bulk is an outlier.
STRAY_SHARE = 2**-18  # of the pixels. A rarer value, such as a dead pixel's, says nothing of the bit depth.
MIN_CONTRAST = 0.25  # of the grey scale, for the bulk under a window
MAX_CLIPPED = 0.75  # of the pixels, at one end of a window
SAMPLED_PIXELS = 2**17  # enough to judge a window or a contrast by
BAND_PIXELS = 2**17
WIDENINGS = (2, 4, 8, 16, 32, 64, 128, 256, 257)  # the factors by which programs save 8 bits in more


class Histogram(NamedTuple):
    """An image's distinct values. A film has millions of pixels but only thousands of these, so they are worked on."""

    values: np.ndarray  # ascending
    codes: np.ndarray  # an unsigned number for each value
    coded: np.ndarray  # the image, in those numbers

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Histogram":
        if pixels.dtype.kind == "f" or pixels.itemsize > 2:
            values, places = np.unique(pixels, return_inverse=True)
            return cls(values, np.arange(len(values)), places)
        values = np.arange(int(pixels.min()), int(pixels.max()) + 1).astype(pixels.dtype)
        unsigned = f"u{pixels.itemsize}"
        return cls(values, values.view(unsigned), pixels.view(unsigned))

    def counts(self, most_pixels: float = math.inf) -> np.ndarray:
        """How many pixels have each value. A larger image is sampled on a grid of about `most_pixels`."""
        step, length = _grid_step(self.coded.size, most_pixels), int(self.codes.max()) + 1
        counted = (np.bincount(band.ravel(), minlength=length) for band in _bands(self.coded[::step, ::step]))
        return reduce(np.add, counted)[self.codes]

    def image(self, greys: np.ndarray) -> np.ndarray:
        """The image in which each value is replaced by its entry of `greys`."""
        table, image = np.zeros(int(self.codes.max()) + 1, np.uint8), np.empty(self.coded.shape, np.uint8)
        table[self.codes] = greys
        for band, out in zip(_bands(self.coded), _bands(image), strict=True):
            table.take(band, out=out, mode="wrap")  # the default mode would copy its output
        return image


def _grid_step(pixels: int, most_pixels: float) -> int:
    return max(1, int(math.sqrt(pixels / most_pixels)))


def _bands(pixels: np.ndarray) -> list[np.ndarray]:
    """NumPy widens indices to 8 bytes. For a band of rows, they stay in the processor's cache."""
    return np.array_split(pixels, min(len(pixels), 1 + pixels.size // BAND_PIXELS))


def stretched_image(pixels: np.ndarray) -> np.ndarray:
    """To 8 bits, by `stretched`."""
    histogram = Histogram.of(pixels)
    return histogram.image(eight_bits(stretched(histogram.values, histogram.counts() * np.isfinite(histogram.values))))


def stretched(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Scale the values so that their range without outliers is 0 to 1. `counts` are of the pixels, less any padding."""
    counted, counts = values[counts > 0], counts[counts > 0]
    if not counted.size:
        return np.zeros(values.shape)
    if factor := _widening(counted, counts):
        return values / np.float32(255 * factor)
    low, high = _bulk(counted, counts * _inner(counted))
    margin = math.inf if high == low else MARGIN * (high - low)
    kept = counted[(counted >= low - margin) & (counted <= high + margin)]
    black, white = float(kept.min()), float(kept.max())
    return (values.astype(np.float32) - black) / (1 if white == black else white - black)


def shows_the_anatomy(values: np.ndarray, windowed: np.ndarray, counts: np.ndarray) -> bool:
    """Whether a window, which maps `values` to `windowed`, leaves them neither flat nor mostly black or white."""
    shown, weights = windowed[counts > 0].clip(0, 1), counts[counts > 0] * _inner(values[counts > 0])
    clipped = max(np.average(shown < 1 / 255, weights=weights), np.average(shown > 254 / 255, weights=weights))
    low, high = _bulk(shown, weights)
    return bool(clipped <= MAX_CLIPPED and high - low >= MIN_CONTRAST)


def contrast(image: Image.Image) -> float:
    """The grey levels between the BULK percentiles of an 8-bit image."""
    step = _grid_step(image.width * image.height, SAMPLED_PIXELS)
    sample = image.resize((max(1, image.width // step), max(1, image.height // step)), Image.Resampling.NEAREST)
    low, high = _bulk(np.arange(256), np.array(sample.histogram()))
    return high - low


def eight_bits(unit: np.ndarray) -> np.ndarray:
    return (np.nan_to_num(unit).clip(0, 1) * 255).round().astype(np.uint8)


def luminance(colours: np.ndarray) -> np.ndarray:
    """Convert [rows, columns, channels] to grey, with Pillow's weights. Alpha is dropped."""
    if colours.shape[2] < 3:
        return colours[..., 0]
    return (colours[..., :3] @ np.array([0.299, 0.587, 0.114], np.float32)).round().astype(colours.dtype)


def _bulk(values: np.ndarray, counts: np.ndarray) -> list[float]:
    return np.percentile(values.astype(float), BULK, weights=counts, method="inverted_cdf").tolist()


def _widening(values: np.ndarray, counts: np.ndarray) -> int | None:
    """The factor by which an 8-bit image was scaled to these values, if any. It must load alike at any bit depth."""
    if values.dtype.kind == "f" or values.min() < 0:
        return None
    factor = int(np.gcd.reduce(values[counts >= STRAY_SHARE * counts.sum()]))
    return factor if factor in WIDENINGS and values.max() <= 255 * factor else None


def _inner(values: np.ndarray) -> np.ndarray:
    """A mask without the least and greatest values. Borders and markers have those, and may cover much of the image."""
    inner = (values > values.min()) & (values < values.max())
    return inner if inner.any() else ~inner
