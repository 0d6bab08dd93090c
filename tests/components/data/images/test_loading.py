import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import Dataset
from pydicom.encaps import encapsulate
from pydicom.uid import JPEG2000Lossless, SecondaryCaptureImageStorage

from glve_cedt.components.data.images.loading import load_image, to_square
from glve_cedt.components.data.ingest import ingest
from glve_cedt.infra.errors import InputError

GREY = np.arange(256, dtype=np.uint8).reshape(16, 16).repeat(2, axis=1)
WIDE = GREY.astype(np.uint16)


def encoded(image, form="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, form, **options)
    return buffer.getvalue()


def dicom(values, photometric="MONOCHROME2", bits=None, jpeg2000=False, **fields):
    data = Dataset()
    data.SOPClassUID = SecondaryCaptureImageStorage
    data.set_pixel_data(values, photometric, bits or values.itemsize * 8)
    data.update({"PatientName": "Secret^Name", "PatientID": "SECRET-1", **fields})
    if jpeg2000:
        data.PixelData = encapsulate([encoded(Image.fromarray(values), "JPEG2000", no_jp2=True)])
        data.file_meta.TransferSyntaxUID = JPEG2000Lossless
    buffer = io.BytesIO()
    data.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


COPIES = {
    **{mode: encoded(Image.fromarray(GREY).convert(mode)) for mode in ("L", "LA", "RGB", "RGBA", "P")},
    "16 bits by 257": encoded(Image.fromarray(WIDE * 257)),
    "16 bits by 256": encoded(Image.fromarray(WIDE * 256)),
    "12 bits in 16": encoded(Image.fromarray(WIDE * 16)),
    "dicom": dicom(GREY),
    "dicom 16 bits": dicom(WIDE * 257),
    "dicom monochrome1": dicom(4095 - WIDE * 16, "MONOCHROME1", bits=12),
    "dicom jpeg 2000": dicom(WIDE * 257, jpeg2000=True),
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


@pytest.mark.parametrize(("data", "cause"), [(b"<html>", "not an image"), (COPIES["RGB"][:70], "damaged")])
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
