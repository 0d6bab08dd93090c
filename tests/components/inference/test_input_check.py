from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageOps
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

import glve_cedt
from glve_cedt.components.data.datasets.demo import PHANTOM_FINDINGS, draw_phantom
from glve_cedt.components.data.images.loading import to_square
from glve_cedt.components.reader.input_check import OUTLINES, THUMBNAIL
from glve_cedt.components.reader.input_check_fitting import limb, noise, pelvis, scene
from glve_cedt.components.serving.given_studies import read_study_list
from glve_cedt.components.serving.many_studies import read_each
from glve_cedt.components.text.labeller.labels import states
from glve_cedt.infra.errors import InputError


@pytest.fixture(scope="module")
def predictor(small_model):
    return glve_cedt.load(small_model.exported)


def phantoms():
    random = np.random.default_rng(705)
    return [draw_phantom(random, PHANTOM_FINDINGS[at % 4 :], ("frontal", "lateral")[at % 2], 160) for at in range(20)]


def share_warned(predictor, images, words):
    return np.mean([words in " ".join(predictor.read(image).warnings) for image in images])


def test_sound_films_get_through_with_few_warnings(predictor):
    assert share_warned(predictor, phantoms(), "The first image") <= 0.1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (ImageOps.invert, "looks inverted"),
        (lambda film: film.rotate(90), "looks turned"),
        (ImageOps.flip, "looks turned"),
    ],
)
def test_a_turned_or_inverted_film_gets_no_claim_and_is_told_why(predictor, change, words):
    warned = [film for film in map(change, phantoms()) if share_warned(predictor, [film], words)]
    assert len(warned) >= 16
    for style in predictor.styles:
        prediction = predictor.with_options(style).read(warned[0])
        assert set(prediction.states.values()) == {"not_assessed"} and words in prediction.report
        assert not prediction.findings and not states(prediction.report)
    assert set(predictor.with_options(input_check=False).read(warned[0]).states.values()) != {"not_assessed"}


@pytest.mark.parametrize(("age", "is_read"), [("004Y", False), ("020Y", True), ("", True), ("095Y", False)])
def test_so_does_a_patient_of_another_age_by_a_header_or_a_table(small_model, tmp_path, age, is_read):
    predictor = glve_cedt.load(small_model.exported)
    predictor.model.reader.description = replace(predictor.model.reader.description, ages=(20, 90))
    film = Dataset()
    film.SOPClassUID, film.PatientAge = SecondaryCaptureImageStorage, age
    film.set_pixel_data(np.asarray(phantoms()[0]), "MONOCHROME2", 8)
    film.save_as(tmp_path / "film.dcm", enforce_file_format=True)
    phantoms()[0].save(tmp_path / "film.png")
    (tmp_path / "studies.csv").write_text(f"id,frontal,Age\nheader,film.dcm,\ntable,film.png,{age}\n")
    for _, _, prediction, _ in read_each(predictor, read_study_list(tmp_path / "studies.csv")):
        assert bool(prediction.findings) == is_read == ("age is outside" not in prediction.report)
        assert ("age was not checked" in prediction.report) == (not age)


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (scene, "failed the input check"),
        (noise, "failed the input check"),
        (limb, "The first image "),
    ],
)
def test_new_images_that_are_no_chest_fail_the_check_or_are_warned_of(predictor, kind, words):
    """This model's CNN has random weights, so it refuses only by the outline."""
    random = np.random.default_rng(2**40)
    images = [kind(film, random) for film in phantoms()]
    assert share_warned(predictor.with_options(input_check=False), images, words) >= 0.75


def test_a_failure_is_a_refusal_unless_the_check_is_off(small_model, predictor):
    blank = Image.new("L", (64, 64))
    with pytest.raises(InputError, match=r"The second image failed the input check.*--no-input-check"):
        predictor.read(frontal=phantoms()[0], lateral=blank)
    warnings = glve_cedt.load(small_model.exported, input_check=False).read(frontal=blank).warnings
    assert "is blank" in warnings[0] and "failed the input check" in warnings[-1]


def test_a_study_without_a_validated_view_is_unread_even_without_the_check(small_model):
    predictor = glve_cedt.load(small_model.exported, input_check=False)
    predictor.model.tested_views = ["frontal"]
    for style in predictor.styles:
        prediction = predictor.with_options(style).read(lateral=phantoms()[1])
        assert prediction.unread == ["views"] and "was not read" in prediction.report and not prediction.findings


def test_the_check_holds_nothing_for_any_one_image(predictor):
    check = predictor.model.reader.input_check
    sides = {side for name, value in check.state_dict().items() if "backbone" not in name for side in value.shape}
    assert sides == {2, 3, OUTLINES, THUMBNAIL**2, check.spec.width, check.classifiers.in_features}


def test_real_chest_films_get_through_a_check_that_knows_only_phantoms(predictor, shared_data):
    films = sorted((shared_data / "guangzhou/images").iterdir())[::30]
    unchecked = predictor.with_options(input_check=False)
    assert share_warned(unchecked, films, "failed") == 0 and share_warned(unchecked, films, "is unlike") >= 0.9


def test_only_a_chest_is_told_to_be_set_upright_or_inverted(predictor):
    random, check = np.random.default_rng(2**40), predictor.model.reader.input_check
    images = [kind(film, random) for film in phantoms() for kind in (limb, pelvis)]
    judged = check.judge([to_square(image, check.spec.backbone.resize) for image in images])
    assert not any((faults.turned or faults.inverted) and not faults.not_chest for faults in judged)
