"""Decoding a DICOM file, in any of the compressions that archives use, to the image that a viewer shows."""

import inspect
import io
import struct
import subprocess
import sys

import imagecodecs
import numpy as np
import pydicom
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.pixels import apply_color_lut, pixel_array

from glve_cedt.components.data.images.dicom_headers import header_of
from glve_cedt.components.data.images.radiograph import (
    SAMPLED_PIXELS,
    Histogram,
    Radiograph,
    check_size,
    eight_bits,
    luminance,
    shows_the_anatomy,
    stretched,
    stretched_image,
)
from glve_cedt.components.data.images.views import view_named
from glve_cedt.infra.errors import InputError

# The decoder is named for each compression, so that the pixels don't depend on which others are installed.
PLUGINS = {uid.JPEGBaseline8Bit: "pillow", uid.RLELossless: "pydicom"}
# pydicom's plug-ins for these are under the GPL, or lack 12-bit JPEG and HTJ2K.
CODECS = {
    **dict.fromkeys((uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1), "jpeg8_decode"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "jpeg2k_decode"),
}
SYNTAXES = (*uid.UncompressedTransferSyntaxes, *PLUGINS, *CODECS)
END_OF_IMAGE = b"\xff\xd9"  # in all three kinds of code stream
SIXTEEN_BIT_FRAME = b"\xff\xc1\x00\x0b\x10"  # how the frame header of a 16-bit, lossy, grey JPEG starts


def decode_dicom(data: bytes, name: str) -> Radiograph:
    dicom = pydicom.dcmread(io.BytesIO(data), force=True)
    if "PixelData" not in dicom:
        if "Rows" in dicom or not len(dicom):
            raise EOFError
        raise InputError(f"{name} is a DICOM file without an image. Choose the radiograph, not a report or an index.")
    if int(dicom.get("NumberOfFrames") or 1) > 1:
        raise InputError(f"{name} holds several frames. Export the radiograph as a single image.")
    check_size(dicom.Columns, dicom.Rows, name)

    stored = _stored_values(dicom, name)
    if dicom.PhotometricInterpretation == "PALETTE COLOR":
        stored = apply_color_lut(stored, dicom)
    if stored.ndim == 3:
        colours = stored if stored.itemsize == 1 else stretched_image(luminance(stored))
        return Radiograph(Image.fromarray(colours).convert("L"), name, _stated_view(dicom), header=header_of(dicom))

    histogram = Histogram.of(stored)
    anatomy = _without_padding(histogram.values, dicom)
    values = _modality_values(histogram.values, dicom)
    shown = _windowed(values, dicom)
    warnings = []
    if shown is not None and not shows_the_anatomy(values, shown, histogram.counts(SAMPLED_PIXELS) * anatomy):
        shown = None
        warnings.append(f"{name} has a DICOM window that doesn't fit its pixels, so the window was ignored.")
    if shown is None:
        has_grey_levels = values is histogram.values and dicom.BitsStored == 8
        shown = values / 255 if has_grey_levels else stretched(values, histogram.counts() * anatomy)
    grey = eight_bits(shown)
    if dicom.PhotometricInterpretation == "MONOCHROME1" or dicom.get("PresentationLUTShape") == "INVERSE":
        grey = 255 - grey  # only once, since the standard requires a MONOCHROME1 radiograph to say INVERSE too
    image = Image.fromarray(histogram.image(grey * anatomy))
    return Radiograph(image, name, _stated_view(dicom), tuple(warnings), header_of(dicom))


def _stated_view(dicom: Dataset) -> str:
    codes = [code.get("CodeMeaning") for code in dicom.get("ViewCodeSequence") or ()]
    views = (view_named(str(words)) for words in (dicom.get("ViewPosition"), *codes))
    return next((view for view in views if view), "")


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
    """Map the values to between 0 and 1 by the file's first look-up table or window. Return None if it has neither."""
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
    """pydicom's look-up casts the index to the entries' type, which scrambles a table of over 256 8-bit entries."""
    entries = _entries(table)
    first = _signed_like(values, table.LUTDescriptor[1])
    return entries[(values.round().astype(np.int64) - first).clip(0, len(entries) - 1)]


def _entries(table: Dataset) -> np.ndarray:
    count = table.LUTDescriptor[0] % 2**16 or 2**16  # the standard writes 65,536 entries as 0
    words = table.LUTData if isinstance(table.LUTData, bytes) else np.array(table.LUTData, "<u2").tobytes()
    return np.frombuffer(words, "<u2" if len(words) >= 2 * count else "u1", count)  # 8-bit entries may be packed


def _signed_like(values: np.ndarray, number: int) -> int:
    """Files often write a negative 16-bit attribute as if it were unsigned."""
    return number - 2**16 if number >= 2**15 and values.min() < 0 else number


def _stored_values(dicom: Dataset, name: str) -> np.ndarray:
    if "TransferSyntaxUID" not in dicom.file_meta:  # a bare data set, as old archives store them
        implicit, _ = dicom.original_encoding
        dicom.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    syntax = dicom.file_meta.TransferSyntaxUID
    if syntax not in SYNTAXES:
        kind = syntax.name if syntax.is_transfer_syntax else "a private format"
        raise InputError(f"{name} is compressed as {kind}, which isn't read. Export it uncompressed.")
    if syntax in CODECS:
        _decompress(dicom, CODECS[syntax])
    # Where no bit above the stored ones is set, the file's own bytes will do, which spares a copy of the film.
    if syntax in uid.UncompressedTransferSyntaxes and dicom.SamplesPerPixel == 1 and not dicom.PixelRepresentation:
        stored = pixel_array(dicom, view_only=True, correct_unused_bits=False)
        if stored.dtype.isnative and int(stored.max()) < 2**dicom.BitsStored:
            return stored
    return pixel_array(dicom, decoding_plugin=PLUGINS.get(syntax, ""))


def _decompress(dicom: Dataset, codec: str) -> None:
    """Turn the data set into an uncompressed one, whose signs and unused bits pydicom then deals with."""
    frame = get_frame(dicom.PixelData, 0, number_of_frames=1)
    shape = (dicom.Rows, dicom.Columns)
    if END_OF_IMAGE not in frame[-16:]:  # the JPEG decoder would fill the rest with grey
        raise EOFError
    if SIXTEEN_BIT_FRAME + struct.pack(">HH", *shape) in frame[:1024]:
        values = _decode_with_gdcm(frame, dicom)
    else:
        # With a buffer of the size that the header gives, a code stream can't claim more memory than that.
        size = dicom.Rows * dicom.Columns * dicom.SamplesPerPixel * dicom.BitsAllocated // 8
        values = getattr(imagecodecs, codec)(frame, out=bytearray(size))
    if values.shape[:2] != shape:
        raise ValueError
    if values.ndim == 3:
        dicom.PhotometricInterpretation = "RGB"
        dicom.PlanarConfiguration = 0
    dicom.PixelData = values.astype(f"<u{dicom.BitsAllocated // 8}").tobytes()
    dicom.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian


def _decode_with_gdcm(frame: bytes, dicom: Dataset) -> np.ndarray:
    """GDCM writes "12-bit" lossy JPEG with a precision of 16. That is outside the standard, and only GDCM decodes it.

    GDCM aborts its process on some damaged files, so it gets a process of its own.
    """
    program = f"import sys\n{inspect.getsource(_gdcm_program)}\n_gdcm_program({dicom.Rows:d}, {dicom.Columns:d})"
    done = subprocess.run([sys.executable, "-Pc", program], input=frame, capture_output=True, check=True, timeout=60)
    values = np.frombuffer(done.stdout, np.uint16)
    # GDCM's encoder leaves unused bits set. Masking them off would turn white that overshoots into black.
    unused = int(np.median(values)) >> dicom.BitsStored << dicom.BitsStored
    return values.clip(unused, unused + 2**dicom.BitsStored - 1).reshape(dicom.Rows, dicom.Columns)


def _gdcm_program(rows: int, columns: int) -> None:
    """From a grey JPEG on stdin to its 16-bit values on stdout. Of this module's names, it may use only `sys`."""
    import gdcm

    fragment = gdcm.Fragment()
    fragment.SetByteStringValue(sys.stdin.buffer.read())
    fragments = gdcm.SequenceOfFragments.New()
    fragments.AddFragment(fragment)
    element = gdcm.DataElement(gdcm.Tag(0x7FE0, 0x0010))
    element.SetValue(fragments.__ref__())
    image = gdcm.Image()
    image.SetDataElement(element)
    image.SetNumberOfDimensions(2)
    image.SetDimensions((columns, rows, 1))
    image.SetPixelFormat(gdcm.PixelFormat(1, 16, 16, 15, 0))
    image.SetPhotometricInterpretation(gdcm.PhotometricInterpretation(gdcm.PhotometricInterpretation.MONOCHROME2))
    image.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.JPEGExtendedProcess2_4))
    sys.stdout.buffer.write(image.GetBuffer().encode(errors="surrogateescape"))
