"""The one image loader, for training and prediction alike: any supported file becomes 8-bit grey, bone white."""

import io
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, PLANAR_CONFIGURATION

from glve_cedt.components.data.images.dicom_headers import is_dicom
from glve_cedt.components.data.images.radiograph import MAX_PIXELS, Radiograph, check_size, luminance, stretched_image
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import read_limited

ImageSource = str | Path | bytes | Image.Image | np.ndarray | Radiograph

MAX_IMAGE_BYTES = 256 * 2**20
FORMATS = ("PNG", "JPEG", "JPEG2000", "TIFF", "BMP", "WEBP")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jp2", ".tif", ".tiff", ".bmp", ".webp")
SUFFIXES = (*PICTURE_SUFFIXES, ".dcm", ".dicom")
REDUCING_GAP = 2  # a full-size film is first averaged in blocks, which is quick, to at least twice the size wanted
WHITE_IS_ZERO = 0  # a TIFF's photometric interpretation


def load_radiograph(source: ImageSource, name: str | None = None) -> Radiograph:
    """Decode by content, and not by extension. `name` is what messages call the image."""
    if isinstance(source, Radiograph):
        return source
    if isinstance(source, str | Path):
        return load_radiograph(read_image_bytes(Path(source), name), name or str(source))
    name = name or "The image"
    if isinstance(source, Image.Image):
        return Radiograph(_grey(source), name)
    if not isinstance(source, bytes | bytearray):
        return Radiograph(_from_array(source, name), name)
    if is_dicom(source):
        from glve_cedt.components.data.images.dicom import decode_dicom as decode  # pydicom is slow to import
    else:
        decode = _decode_picture
    try:
        return decode(source, name)
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError(f"{name} is not an image. Use a PNG, JPEG or DICOM file.") from None
    except Image.DecompressionBombError:
        raise InputError(f"{name} is over the limit of {MAX_PIXELS:,} pixels. Scale it down.") from None
    except Exception:
        # Decoders fail in many ways, and what they say may quote a DICOM field, so it isn't passed on.
        raise InputError(f"{name} is damaged or cut short. Copy or export it again.") from None


def load_image(source: ImageSource, name: str | None = None) -> Image.Image:
    return load_radiograph(source, name).image


def read_image_bytes(path: Path, name: str | None = None) -> bytes:
    return read_limited(path, MAX_IMAGE_BYTES, "an image", name)


def to_square(image: Image.Image, size: int) -> np.ndarray:
    """The whole image stretched to uint8 [size, size], so that boxes, given in fractions, still fit."""
    return np.array(image.resize((size, size), Image.Resampling.BILINEAR, reducing_gap=REDUCING_GAP))


def _from_array(source: object, name: str) -> Image.Image:
    """Values from 0 to 1 or to 255 are grey levels. Any others are stretched, as those of a 16-bit file are."""
    pixels = np.asarray(source) if hasattr(source, "__array__") else np.zeros(0)
    if pixels.ndim == 3 and pixels.shape[0] <= 4 < pixels.shape[2]:
        pixels = np.moveaxis(pixels, 0, 2)
    is_shaped = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= 4)
    if not (is_shaped and pixels.size and pixels.dtype.kind in "uif" and np.isfinite(pixels).all()):
        raise InputError(
            f"{name} is a {type(source).__name__} that is not one image. Give a path, a file's bytes, a PIL image, "
            "or an array of finite numbers: [rows, columns], with any colours first or last."
        )
    check_size(pixels.shape[1], pixels.shape[0], name)
    if pixels.dtype.kind == "f" and pixels.min() >= 0 and pixels.max() <= 1:
        pixels = 255 * pixels.astype(np.float32)
    if pixels.min() >= 0 and pixels.max() <= 255:
        pixels = pixels.round().astype(np.uint8)
    grey = np.ascontiguousarray(luminance(pixels) if pixels.ndim == 3 else pixels)
    return Image.fromarray(grey if grey.dtype == np.uint8 else stretched_image(grey))


def _decode_picture(data: bytes, name: str) -> Radiograph:
    image = Image.open(io.BytesIO(data), formats=FORMATS)
    check_size(*image.size, name)
    return Radiograph(_grey(image, _deep_channels(image, data)), name)


def _deep_channels(image: Image.Image, data: bytes) -> np.ndarray | None:
    """[rows, columns, channels] of a file with several channels of over 8 bits, of which Pillow keeps only 8."""
    if len(image.getbands()) == 1:
        return None
    import imagecodecs  # few files need it

    if image.format == "PNG" and data[24] > 8:  # the header's bit depth
        return imagecodecs.png_decode(data)
    if image.format == "JPEG2000":
        channels = imagecodecs.jpeg2k_decode(data)
        return channels if channels.itemsize > 1 else None
    tags = getattr(image, "tag_v2", {})
    if max(tags.get(BITSPERSAMPLE, [8])) > 8:
        channels = imagecodecs.tiff_decode(data)
        return np.moveaxis(channels, 0, -1) if tags.get(PLANAR_CONFIGURATION) == 2 else channels
    return None


def _grey(image: Image.Image, deep_channels: np.ndarray | None = None) -> Image.Image:
    if deep_channels is not None:
        grey = Image.fromarray(stretched_image(luminance(deep_channels)))
    elif image.mode.startswith(("I", "F")):
        grey = Image.fromarray(stretched_image(np.asarray(image)))
        if getattr(image, "tag_v2", {}).get(PHOTOMETRIC_INTERPRETATION) == WHITE_IS_ZERO:
            grey = ImageOps.invert(grey)  # Pillow does this only up to 8 bits
    else:
        grey = image.convert("L")
    grey.info = {}  # converters copy patient fields into comments and tags
    if orientation := image.getexif().get(ExifTags.Base.Orientation):
        grey.getexif()[ExifTags.Base.Orientation] = orientation
        ImageOps.exif_transpose(grey, in_place=True)
    return grey
