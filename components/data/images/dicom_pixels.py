"""The stored values of a DICOM image, in any of the compressions that archives use."""

import struct

import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.pixels import pixel_array

from glve_cedt.components.data.images import gdcm_jpeg
from glve_cedt.infra.errors import InputError

# The decoder is named for each compression, so that the pixels don't depend on which others are installed.
PLUGINS = {uid.JPEGBaseline8Bit: "pillow", uid.RLELossless: "pydicom"}
# pydicom's plug-ins for these are under the GPL, or lack 12-bit JPEG and HTJ2K.
CODECS = {
    **dict.fromkeys((uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1), "jpeg8_decode"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "jpeg2k_decode"),
}
END_OF_IMAGE = b"\xff\xd9"  # in all three kinds of code stream
SIXTEEN_BIT_FRAME = b"\xff\xc1\x00\x0b\x10"  # how the frame header of a 16-bit, lossy, grey JPEG starts


def stored_values(dicom: Dataset, name: str) -> np.ndarray:
    if "TransferSyntaxUID" not in dicom.file_meta:  # a bare data set, as old archives store them
        implicit, _ = dicom.original_encoding
        dicom.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    syntax = dicom.file_meta.TransferSyntaxUID
    if syntax not in (*uid.UncompressedTransferSyntaxes, *PLUGINS, *CODECS):
        kind = syntax.name if syntax.is_transfer_syntax else "a private format"
        raise InputError(f"{name} is compressed as {kind}, which isn't read. Export it uncompressed.")
    if syntax in CODECS:
        _decompress(dicom, CODECS[syntax])
    return pixel_array(dicom, decoding_plugin=PLUGINS.get(syntax, ""))


def _decompress(dicom: Dataset, codec: str) -> None:
    """Turn the data set into an uncompressed one, whose signs and unused bits pydicom then deals with."""
    frame, shape = get_frame(dicom.PixelData, 0, number_of_frames=1), (dicom.Rows, dicom.Columns)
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
        dicom.PhotometricInterpretation, dicom.PlanarConfiguration = "RGB", 0
    dicom.PixelData = values.astype(f"<u{dicom.BitsAllocated // 8}").tobytes()
    dicom.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian


def _decode_with_gdcm(frame: bytes, dicom: Dataset) -> np.ndarray:
    values = np.frombuffer(gdcm_jpeg.decode(frame, dicom.Rows, dicom.Columns), np.uint16)
    # GDCM's encoder leaves unused bits set. Masking them off would turn white that overshoots into black.
    unused = int(np.median(values)) >> dicom.BitsStored << dicom.BitsStored
    return values.clip(unused, unused + 2**dicom.BitsStored - 1).reshape(dicom.Rows, dicom.Columns)
