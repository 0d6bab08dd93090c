"""A DICOM file as a viewer shows it."""

import io

import numpy as np
import pydicom
from PIL import Image
from pydicom import Dataset
from pydicom.pixels import apply_color_lut

from glve_cedt.components.data.images.dicom_headers import header_of
from glve_cedt.components.data.images.dicom_pixels import stored_values
from glve_cedt.components.data.images.grey_levels import eight_bits, luminance, shows_the_anatomy, stretched
from glve_cedt.components.data.images.radiograph import Radiograph, check_size
from glve_cedt.components.data.images.views import view_named
from glve_cedt.infra.errors import InputError


def decode_dicom(data: bytes, name: str) -> Radiograph:
    dicom = pydicom.dcmread(io.BytesIO(data), force=True)
    if "PixelData" not in dicom:
        if "Rows" in dicom or not len(dicom):
            raise EOFError
        raise InputError(f"{name} is a DICOM file without an image. Choose the radiograph, not a report or an index.")
    if int(dicom.get("NumberOfFrames") or 1) > 1:
        raise InputError(f"{name} holds several frames. Export the radiograph as a single image.")
    check_size(dicom.Columns, dicom.Rows, name)

    stored = stored_values(dicom, name)
    if dicom.PhotometricInterpretation == "PALETTE COLOR":
        stored = apply_color_lut(stored, dicom)
    if stored.ndim == 3:
        colours = stored if stored.itemsize == 1 else eight_bits(stretched(luminance(stored)))
        return Radiograph(Image.fromarray(colours).convert("L"), name, stated_view(dicom), (), header_of(dicom))

    anatomy, values = _without_padding(stored, dicom), _modality_values(stored, dicom)
    shown, warnings = _windowed(values, dicom), []
    if shown is not None and not shows_the_anatomy(values[anatomy], shown[anatomy]):
        shown, warnings = None, [f"{name} has a DICOM window that doesn't fit its pixels, so the window was ignored."]
    if shown is None:
        shown = values / 255 if values is stored and dicom.BitsStored == 8 else stretched(values, anatomy)
    grey = eight_bits(shown)
    if dicom.PhotometricInterpretation == "MONOCHROME1" or dicom.get("PresentationLUTShape") == "INVERSE":
        grey = 255 - grey  # once, since the standard has a MONOCHROME1 radiograph say INVERSE too
    return Radiograph(Image.fromarray(grey * anatomy), name, stated_view(dicom), tuple(warnings), header_of(dicom))


def stated_view(dicom: Dataset) -> str:
    codes = [code.get("CodeMeaning") for code in dicom.get("ViewCodeSequence") or ()]
    return next(filter(None, (view_named(str(words)) for words in (dicom.get("ViewPosition"), *codes))), "")


def _without_padding(stored: np.ndarray, dicom: Dataset) -> np.ndarray:
    given = [dicom.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    if limits := [_signed_like(stored, limit) for limit in given if limit is not None]:
        anatomy = (stored < min(limits)) | (stored > max(limits))
        if anatomy.any():
            return anatomy
    return np.ones(stored.shape, bool)


def _modality_values(stored: np.ndarray, dicom: Dataset) -> np.ndarray:
    if dicom.get("ModalityLUTSequence"):
        return _look_up(stored, dicom.ModalityLUTSequence[0])
    slope, intercept = float(dicom.get("RescaleSlope") or 1), float(dicom.get("RescaleIntercept") or 0)
    return stored if (slope, intercept) == (1, 0) and stored.dtype != np.int8 else stored * slope + intercept


def _windowed(values: np.ndarray, dicom: Dataset) -> np.ndarray | None:
    """From 0 to 1, through the file's first look-up table or window. None if it has neither."""
    if dicom.get("VOILUTSequence"):
        table = dicom.VOILUTSequence[0]
        bits = int(_entries(table).max()).bit_length()  # many tables declare 16 bits, and fill fewer
        return _look_up(values, table) / (2 ** max(bits, 8) - 1)
    centre, width = dicom.get("WindowCenter"), dicom.get("WindowWidth")
    if centre is None or not width:
        return None
    centre, width = float(np.ravel(centre)[0]), float(np.ravel(width)[0])
    offset = values.astype(np.float32) - centre
    match dicom.get("VOILUTFunction"):
        case "SIGMOID":
            return 0.5 + 0.5 * np.tanh(2 * offset / width)
        case "LINEAR_EXACT":
            return 0.5 + offset / width
        case _:
            return 0.5 + (offset + 0.5) / max(width - 1, 1e-6)


def _look_up(values: np.ndarray, table: Dataset) -> np.ndarray:
    """pydicom's own casts the index to the entries' type, which scrambles a table of over 256 8-bit entries."""
    entries, first = _entries(table), _signed_like(values, table.LUTDescriptor[1])
    return entries[(values.round().astype(np.int64) - first).clip(0, len(entries) - 1)]


def _entries(table: Dataset) -> np.ndarray:
    count = table.LUTDescriptor[0] % 2**16 or 2**16
    words = table.LUTData if isinstance(table.LUTData, bytes) else np.array(table.LUTData, "<u2").tobytes()
    return np.frombuffer(words, "<u2" if len(words) >= 2 * count else "u1", count)  # 8-bit entries may be packed


def _signed_like(values: np.ndarray, number: int) -> int:
    """Files often write a negative 16-bit attribute as if it were unsigned."""
    return number - 2**16 if number >= 2**15 and values.min() < 0 else number
