import io
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

import glve_cedt
from glve_cedt.components.data.datasets.phantoms import draw_phantom
from glve_cedt.components.serving.reporter import Reporter
from glve_cedt.components.writer.model import ReportModel
from glve_cedt.infra.errors import InputError


@pytest.fixture(scope="module")
def reporter(small_model):
    return glve_cedt.load(small_model.exported)


def phantom(view, *findings):
    return draw_phantom(np.random.default_rng(701), findings, view, 192)


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def test_the_order_of_the_images_does_not_matter(reporter):
    frontal, lateral = phantom("frontal", "cardiomegaly"), phantom("lateral", "cardiomegaly")
    usual, swapped = reporter.read(frontal, lateral), reporter.read(lateral, frontal)

    assert usual.report == swapped.report
    assert usual.findings["cardiomegaly"] == "present"
    assert [(seen.view, seen.position) for seen in usual.views] == [("frontal", 0), ("lateral", 1)]
    assert [(seen.view, seen.position) for seen in swapped.views] == [("frontal", 1), ("lateral", 0)]
    assert [seen.crop for seen in usual.views] == [seen.crop for seen in swapped.views]
    assert usual.warnings == []


def test_every_form_of_an_image_gives_the_same_pixels(reporter, tmp_path):
    image = phantom("frontal", "pleural_effusion")
    image.save(tmp_path / "image.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    on_its_side = encoded(image.transpose(Image.Transpose.ROTATE_90), exif=exif)
    forms = [
        tmp_path / "image.png",
        str(tmp_path / "image.png"),
        encoded(image),
        image.convert("RGBA"),
        Image.fromarray(np.asarray(image).astype(np.uint16) * 16),
        on_its_side,
        Image.open(io.BytesIO(on_its_side)),
    ]
    expected = reporter.read(image)
    for form in forms:
        prediction = reporter.read(form)
        assert np.array_equal(prediction.views[0].image, expected.views[0].image)
        assert prediction.report == expected.report


def test_of_two_frontal_images_the_second_is_said_to_be_unread(reporter, caplog):
    first, second = phantom("frontal", "cardiomegaly"), phantom("frontal")
    prediction = reporter.read(first, second)

    assert prediction.report == reporter.report(first) != reporter.report(second)
    assert [seen.position for seen in prediction.views] == [0]
    assert prediction.warnings == ["Both images look like frontal views, so only the first was read."]
    reporter.report(first, second)
    assert prediction.warnings[0] in caplog.messages


def test_a_lateral_image_alone_is_read_as_one(reporter):
    assert [seen.view for seen in reporter.read(phantom("lateral")).views] == ["lateral"]


def test_a_stated_view_wins_with_a_warning_where_the_pixels_disagree(reporter):
    prediction = reporter.read(lateral=phantom("frontal"))
    assert [seen.view for seen in prediction.views] == ["lateral"]
    assert prediction.warnings == [
        "The first image is stated to be lateral and was read so, but it looks like a frontal view."
    ]


def test_a_blank_image_is_not_called_normal_in_silence(reporter):
    assert "is blank" in reporter.read(frontal=Image.new("L", (64, 64))).warnings[0]


def test_views_that_were_not_validated_state_nothing_and_spoil_nothing(small_model):
    reporter = glve_cedt.load(small_model.exported)
    reporter.model.reader.thresholds[1:] = float("nan")
    frontal, lateral = phantom("frontal", "cardiomegaly"), phantom("lateral", "cardiomegaly")
    alone, both = reporter.read(lateral), reporter.read(frontal, lateral)
    assert "no_finding" in alone.findings and "not validated on lateral studies" in alone.warnings[0]
    assert both.findings["cardiomegaly"] == "present" and "from the frontal view alone" in both.warnings[0]


def test_a_model_without_a_local_cnn_has_no_crop(reporter, tmp_path):
    settings = reporter.model.settings
    plain = settings.model_copy(update={"extractor": settings.extractor.model_copy(update={"branches": "global"})})
    ReportModel.build(plain, reporter.model.vocabulary).save(tmp_path / "model")
    assert [seen.crop for seen in Reporter(tmp_path / "model").read(phantom("frontal")).views] == [None]


@pytest.mark.parametrize("count", [0, 3])
def test_a_study_has_one_or_two_images(reporter, count):
    with pytest.raises(InputError, match=f"{count} were given"):
        reporter.report(*[phantom("frontal")] * count)


def test_an_exported_folder_knows_its_version(small_model, reporter):
    assert reporter.name == f"glve-cedt-demo, version 1 in {small_model.exported}"
    assert reporter.synthetic


def test_a_folder_without_a_whole_model_is_refused(small_model, tmp_path):
    with pytest.raises(InputError, match="not a model folder"):
        Reporter(tmp_path)
    shutil.copytree(small_model.exported / "data", tmp_path / "data")
    [weights] = tmp_path.rglob("*.safetensors")
    weights.write_bytes(weights.read_bytes()[:1000])
    with pytest.raises(InputError, match="damaged"):
        Reporter(tmp_path)
