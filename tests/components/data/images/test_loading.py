import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from glve_cedt.components.data.datasets.demo import draw_phantom
from glve_cedt.components.data.images.loading import load_image, load_radiograph, to_square
from glve_cedt.components.data.ingest import ingest
from glve_cedt.components.data.records import VIEWS
from glve_cedt.infra.errors import InputError

GREY = np.arange(256, dtype=np.uint8).reshape(16, 16).repeat(2, axis=1)
WIDE = GREY.astype(np.uint16)


def encoded(image, form="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, form, **options)
    return buffer.getvalue()


def dicom(values, photometric="MONOCHROME2", bits=None, syntax=None, preamble=True, **fields):
    data = Dataset()
    data.SOPClassUID = uid.SecondaryCaptureImageStorage
    bits = bits or values.itemsize * 8
    data.set_pixel_data(values, photometric, bits)
    data.update({"PatientName": "Secret^Name", "PatientID": "SECRET-1", **fields})
    for keyword in {"PixelPaddingValue", "PixelPaddingRangeLimit"} & fields.keys():
        data[keyword].VR = "US"
    if syntax:
        data.PixelData = encapsulate([bytes(ENCODERS[syntax](values, bits))])
        data.file_meta.TransferSyntaxUID = syntax
    buffer = io.BytesIO()
    if preamble:
        data.save_as(buffer, enforce_file_format=True)
    else:
        del data.file_meta
        data.save_as(buffer, implicit_vr=True)
    return buffer.getvalue()


def look_up_table(entries, bits, packed=False):
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [len(entries), 0, bits])
    table.add_new("LUTData", "OW", np.array(entries, "u1" if packed else "<u2").tobytes())
    return [table]


ENCODERS = {
    uid.JPEGLosslessSV1: lambda values, bits: imagecodecs.jpeg8_encode(values, lossless=True, bitspersample=bits),
    uid.JPEGExtended12Bit: lambda values, bits: imagecodecs.jpeg8_encode(values, 100, bitspersample=bits),
    uid.JPEGLSLossless: lambda values, bits: imagecodecs.jpegls_encode(values),
    uid.JPEG2000Lossless: lambda values, bits: imagecodecs.jpeg2k_encode(values, codecformat="j2k", reversible=True),
    uid.HTJ2KLossless: lambda values, bits: imagecodecs.htj2k_encode(values, reversible=True),
    uid.MPEG2MPML: lambda values, bits: b"film",
}
TWELVE = (GREY / 255 * 4095).round().astype(np.uint16)
COPIES = {
    **{mode: encoded(Image.fromarray(GREY).convert(mode)) for mode in ("L", "LA", "RGB", "RGBA", "P")},
    "16 bits by 257": encoded(Image.fromarray(WIDE * 257)),
    "16 bits by 256": encoded(Image.fromarray(WIDE * 256)),
    "12 bits in 16": encoded(Image.fromarray(WIDE * 16)),
    "dicom": dicom(GREY),
    "dicom 16 bits": dicom(WIDE * 257),
    "dicom monochrome1": dicom(4095 - WIDE * 16, "MONOCHROME1", bits=12),
    **{syntax.keyword: dicom(TWELVE, bits=12, syntax=syntax) for syntax in list(ENCODERS)[:-1]},
    "dicom without a preamble": dicom(GREY)[132:],
    "dicom without a header": dicom(TWELVE, preamble=False),
    "dicom inverse": dicom(255 - GREY, PresentationLUTShape="INVERSE"),
    "dicom monochrome1 and inverse": dicom(255 - GREY, "MONOCHROME1", PresentationLUTShape="INVERSE"),
    "dicom long 8-bit table": dicom(WIDE * 16, VOILUTSequence=look_up_table(np.arange(4096) // 16, 8)),
    "dicom table that fills 15 of its 16 bits": dicom(
        GREY, VOILUTSequence=look_up_table(np.linspace(0, 2**15 - 1, 256).round(), 16)
    ),
    "dicom packed table": dicom(WIDE * 16, VOILUTSequence=look_up_table(np.arange(4096) // 16, 8, packed=True)),
    "dicom rescale": dicom(1000 - WIDE * 2, RescaleSlope=-0.5, RescaleIntercept=500),
    "dicom rescale and windows": dicom(
        WIDE * 4 + 50, RescaleSlope=0.25, RescaleIntercept=-1012.5, WindowCenter=[-872, 0], WindowWidth=[256, 9]
    ),
}


@pytest.mark.parametrize("name", COPIES)
def test_every_copy_gives_the_same_pixels(name):
    image = load_image(COPIES[name])
    assert image.mode == "L"
    np.testing.assert_array_equal(image, GREY)


FILM = np.asarray(draw_phantom(np.random.default_rng(0), [], "frontal", 64), float)
FILM = (FILM - FILM.min()) / np.ptp(FILM) * 255
CONTAINERS = {
    "png": lambda values, bits: imagecodecs.png_encode(values),
    "rgb png": lambda values, bits: imagecodecs.png_encode(np.dstack([values] * 3)),
    "la png": lambda values, bits: imagecodecs.png_encode(np.dstack([values, np.full_like(values, 65535)])),
    "tiff": lambda values, bits: encoded(Image.fromarray(values), "TIFF"),
    "rgb tiff": lambda values, bits: imagecodecs.tiff_encode(np.dstack([values] * 3), photometric="rgb"),
    "float tiff": lambda values, bits: encoded(Image.fromarray(values / np.float32(2**bits)), "TIFF"),
    "white is zero": lambda values, bits: imagecodecs.tiff_encode(65535 - values, photometric="miniswhite"),
    "rgb jpeg 2000": lambda values, bits: imagecodecs.jpeg2k_encode(np.dstack([values] * 3), reversible=True),
    "dicom": lambda values, bits: dicom(values, bits=bits),
    "signed dicom": lambda values, bits: dicom((values.astype(int) - 2 ** (bits - 1)).astype(np.int16), bits=bits),
    "monochrome1": lambda values, bits: dicom(2**bits - 1 - values, "MONOCHROME1", bits=bits),
    "jpeg-ls": lambda values, bits: dicom(values, bits=bits, syntax=uid.JPEGLSLossless),
    "stale window": lambda values, bits: dicom(values, bits=bits, WindowCenter=-5000, WindowWidth=400),
}


@pytest.mark.parametrize("container", CONTAINERS)
@given(st.integers(10, 16), st.floats(0, 1), st.floats(0, 1), st.sampled_from(["", "hot pixel", "marker", "bars"]))
def test_any_depth_and_range_gives_the_film_whatever_lies_far_outside_it(container, bits, width, offset, outlier):
    top = 2**bits - 1
    span = 300 + width * (top * (0.45 if outlier else 1) - 300)
    low = 0.25 * top if outlier else offset * (top - span)
    values = (low + FILM / 255 * span).round().astype(np.uint16)
    extra = np.full((64, 24), values[32, 32])
    extra[{"": np.s_[:0], "hot pixel": np.s_[0, 0], "marker": np.s_[:9], "bars": np.s_[:]}[outlier]] = top * (
        outlier != "bars"
    )
    loaded = np.asarray(load_image(CONTAINERS[container](np.hstack([values, extra]), bits)), int)
    assert np.abs(loaded[:, :64] - FILM).max() < 2


def test_padding_is_black_and_sets_no_grey_level():
    padding = np.arange(4100, 4132, dtype=np.uint16)[None].repeat(8, axis=0)
    loaded = load_image(dicom(np.vstack([TWELVE, padding]), PixelPaddingValue=4131, PixelPaddingRangeLimit=4100))
    np.testing.assert_array_equal(loaded, np.vstack([GREY, 0 * padding]))


@pytest.mark.parametrize(("centre", "width"), [(20000, 4000), (5800, 4000), (32768, 65536)])
def test_a_window_that_misses_the_pixels_is_ignored_with_a_warning(centre, width):
    radiograph = load_radiograph(dicom(TWELVE, WindowCenter=centre, WindowWidth=width))
    np.testing.assert_array_equal(radiograph.image, GREY)
    assert "window was ignored" in radiograph.warnings[0]


def test_the_misread_files_load_as_the_film_that_they_were_made_from(shared_data):
    def pixels(name):
        return np.asarray(load_image(shared_data / "misread" / name), float)

    for name in ("mono2-inverse", "nopreamble", "jpeg12", "jpeg-lossless", "jpeg-ls"):
        assert np.abs(pixels(f"{name}.dcm") - pixels("plain.png")).max() <= 3, name
    for name in ("14bit-narrow-nowin", "signed-nowin", "hot-pixel-nowin", "window-stale"):
        assert np.abs(pixels(f"{name}.dcm") - pixels("15bit-nowin.dcm")).mean() < 0.5, name
    assert pixels("15bit-nowin.dcm").std() > pixels("plain.png").std()
    assert [load_radiograph(shared_data / f"misread/side64-{tag}.dcm").view for tag in ("PA", "LL")] == list(VIEWS)


def test_a_dark_16_bit_image_is_not_brightened():
    np.testing.assert_array_equal(load_image(encoded(Image.fromarray(WIDE // 8 * 257))), GREY // 8)


def test_a_window_clips_what_lies_outside_it():
    shown = np.asarray(load_image(dicom(GREY, WindowCenter=100, WindowWidth=50)))
    assert not shown[GREY < 75].any()
    assert (shown[GREY > 125] == 255).all()
    assert abs(int(shown[GREY == 100][0]) - 128) < 4


def test_a_dicom_look_up_table_is_applied():
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [256, 0, 16])
    table.add_new("LUTData", "US", list(range(65535, -1, -257)))
    np.testing.assert_array_equal(load_image(dicom(GREY, VOILUTSequence=[table])), 255 - GREY)


def test_a_jpeg_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    image = load_image(encoded(Image.fromarray(np.rot90(GREY)).convert("RGB"), "JPEG", exif=exif, quality=98))
    assert np.abs(np.asarray(image, int) - GREY).max() < 5
    assert to_square(image, 8).shape == (8, 8)


def test_real_monochrome1_is_the_negative(shared_data):
    first, second = (np.asarray(load_image(path)) for path in (shared_data / "dicom").glob("*.dcm"))
    np.testing.assert_array_equal(first, 255 - second)


@pytest.mark.parametrize("side", [9_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    header = b"IHDR" + struct.pack(">II", side, side) + COPIES["L"][24:29]
    png = COPIES["L"][:12] + header + struct.pack(">I", zlib.crc32(header)) + COPIES["L"][33:]
    for data in (png, dicom(GREY, Rows=side, Columns=side)):
        with pytest.raises(InputError, match=r"huge .*over the limit"):
            load_image(data, "huge")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"<html>", "not an image"),
        (COPIES["RGB"][:70], "damaged"),
        (COPIES["JPEGLosslessSV1"][:-40], "damaged"),
        (dicom(GREY, syntax=uid.MPEG2MPML), "compressed as MPEG2"),
    ],
    ids=range(4),
)
def test_bad_files_are_named(data, cause):
    with pytest.raises(InputError, match=f"scan is {cause}"):
        load_image(data, "scan")


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(sorted(COPIES)), st.integers(0, 700), st.binary(min_size=1, max_size=4))
def test_damage_gives_an_image_or_a_message(name, place, noise):
    data = COPIES[name]
    try:
        assert load_image(data[:place] + noise + data[place + len(noise) :]).mode == "L"
    except InputError as error:
        assert "secret" not in str(error).lower()


def test_no_patient_field_reaches_the_workspace_or_the_log(team, workspace, caplog):
    caplog.set_level("INFO")
    table = team("a,1,good.dcm,,Clear.", "b,2,cut.dcm,,Clear.")
    (table.parent / "good.dcm").write_bytes(COPIES["dicom"])
    (table.parent / "cut.dcm").write_bytes(COPIES["dicom"][:-100])
    assert ingest("studies", table, workspace).excluded == {"unreadable image": 1}
    written = b"".join(path.read_bytes() for path in workspace.root.rglob("*") if path.is_file())
    assert b"secret" not in (written + caplog.text.encode()).lower()
