"""The one image loader, for training and prediction alike: any supported file becomes 8-bit grey, bone white.

Exported models carry this file, so it imports nothing else of the project's but the errors.
"""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from glve_cedt.infra.errors import InputError

MAX_PIXELS = 64_000_000  # the largest detectors give about 20 million
MAX_IMAGE_BYTES = 256 * 2**20
FORMATS = ("PNG", "JPEG", "JPEG2000", "TIFF", "BMP", "WEBP")
SUFFIXES = (".png", ".jpg", ".jpeg", ".jp2", ".tif", ".tiff", ".bmp", ".webp", ".dcm", ".dicom")


def load_image(source: Path | str | bytes, name: str | None = None) -> Image.Image:
    """Decode a file or its bytes, by content and not by extension. `name` is what messages call it."""
    name = name or ("The image" if isinstance(source, bytes) else str(source))
    data = source if isinstance(source, bytes) else read_image_bytes(Path(source), name)
    try:
        return _decode_dicom(data, name) if is_dicom(data) else _decode_picture(data, name)
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError(f"{name} is not an image. Use a PNG, JPEG or DICOM file.") from None
    except Image.DecompressionBombError:
        raise InputError(f"{name} is over the limit of {MAX_PIXELS:,} pixels. Scale it down.") from None
    except Exception:
        # Decoders fail in many ways, and what they say may quote a DICOM field, so it isn't passed on.
        raise InputError(f"{name} is damaged or cut short. Copy or export it again.") from None


def is_dicom(data: bytes) -> bool:
    return data[128:132] == b"DICM"


def read_image_bytes(path: Path, name: str | None = None) -> bytes:
    try:
        if path.stat().st_size > MAX_IMAGE_BYTES:
            raise InputError(f"{name or path} is over the limit of {MAX_IMAGE_BYTES // 2**20} MB for an image.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{name or path} can't be read: {error.strerror}. Check the path.") from error


def to_square(image: Image.Image, size: int) -> np.ndarray:
    """The whole image stretched to uint8 [size, size], so that boxes in fractions of it stay right."""
    return np.array(image.resize((size, size), Image.Resampling.BILINEAR))


def _check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"{name} is {width} × {height}, over the limit of {MAX_PIXELS:,} pixels. Scale it down.")


def _decode_picture(data: bytes, name: str) -> Image.Image:
    image: Image.Image = Image.open(io.BytesIO(data), formats=FORMATS)
    _check_size(*image.size, name)
    ImageOps.exif_transpose(image, in_place=True)
    image.info.clear()  # converters copy patient fields into comments and tags
    if image.mode.startswith(("I", "F")):
        return Image.fromarray(_eight_bits(np.asarray(image)))
    return image.convert("L")


def _eight_bits(values: np.ndarray) -> np.ndarray:
    """The top eight of the bits in use: 16-bit files often hold only 10, 12 or 14."""
    low, high = float(values.min()), float(values.max())
    if low < 0 or high >= 2**16 or high <= 1:
        return _from_unit((values.astype(np.float32) - low) / (high - low or 1))
    whole = (values.round() if values.dtype.kind == "f" else values).astype(np.uint16)
    bits = next(bits for bits in (8, 10, 12, 14, 16) if high < 2**bits)
    if bits < 16 and not ((whole % 257).any() and (whole % 256).any()):
        bits = 16  # a dark 8-bit image, widened
    return (whole >> (bits - 8)).astype(np.uint8)


def _from_unit(values: np.ndarray) -> np.ndarray:
    return (values.clip(0, 1) * 255).round().astype(np.uint8)


def _decode_dicom(data: bytes, name: str) -> Image.Image:
    import pydicom
    from pydicom.pixels import apply_color_lut, apply_modality_lut, get_decoder

    dicom = pydicom.dcmread(io.BytesIO(data))
    if "PixelData" not in dicom:
        raise InputError(f"{name} is a DICOM file without an image. Choose the radiograph, not a report or an index.")
    if int(dicom.get("NumberOfFrames") or 1) > 1:
        raise InputError(f"{name} holds several frames. Export the radiograph as a single image.")
    _check_size(dicom.Columns, dicom.Rows, name)
    syntax = dicom.file_meta.TransferSyntaxUID
    if not get_decoder(syntax).is_available:
        raise InputError(f"{name} is compressed as {syntax.name}. To read it, run: pip install python-gdcm")

    values = dicom.pixel_array
    if dicom.PhotometricInterpretation == "PALETTE COLOR":
        values = apply_color_lut(values, dicom)[..., :3]
    if values.ndim == 3:
        return Image.fromarray(_eight_bits(values)).convert("L")
    grey = _window(apply_modality_lut(values, dicom), dicom)
    return Image.fromarray(255 - grey if dicom.PhotometricInterpretation == "MONOCHROME1" else grey)


def _window(values: np.ndarray, dicom: Any) -> np.ndarray:
    """Rescaled values as a viewer shows them: through the file's first look-up table or window, if it has one."""
    from pydicom.pixels import apply_voi_lut

    if dicom.get("VOILUTSequence"):
        bits = dicom.VOILUTSequence[0].LUTDescriptor[2]
        return _from_unit(apply_voi_lut(values.round().astype(np.int32), dicom) / (2**bits - 1))
    centre, width = dicom.get("WindowCenter"), dicom.get("WindowWidth")
    if centre is None or not width:
        return _eight_bits(values)
    centre, width = float(np.ravel(centre)[0]), float(np.ravel(width)[0])
    offset = values.astype(np.float32) - centre
    match dicom.get("VOILUTFunction"):
        case "SIGMOID":
            return _from_unit(0.5 + 0.5 * np.tanh(2 * offset / width))
        case "LINEAR_EXACT":
            return _from_unit(0.5 + offset / width)
        case _:
            return _from_unit(0.5 + (offset + 0.5) / max(width - 1, 1e-6))
