import io
import shutil

import numpy as np
import pytest
import torch
from fixtures import layouts
from PIL import ExifTags, Image

import glve_cedt
from glve_cedt.components.data.datasets.demo import draw_phantom, draw_phantom_with_bounds
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.reader.localisation import PlaceScore
from glve_cedt.components.writer.model import Writer
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.settings_loading import load_settings


@pytest.fixture(scope="module")
def predictor(small_model):
    return glve_cedt.load(small_model.exported)


def phantom(view, *findings):
    return draw_phantom(np.random.default_rng(701), findings, view, 192)


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def test_the_order_of_the_images_does_not_matter(predictor):
    frontal, lateral = phantom("frontal", "cardiomegaly"), phantom("lateral", "cardiomegaly")
    usual, swapped = predictor.read(frontal, lateral), predictor.read(lateral, frontal)

    assert usual.report == swapped.report
    assert usual.findings["cardiomegaly"] == "present"
    assert [(seen.view, seen.position) for seen in usual.views] == [("frontal", 0), ("lateral", 1)]
    assert [(seen.view, seen.position) for seen in swapped.views] == [("frontal", 1), ("lateral", 0)]
    assert [seen.crop for seen in usual.views] == [seen.crop for seen in swapped.views]
    assert usual.warnings == []


def test_every_form_of_an_image_gives_the_same_pixels(predictor, tmp_path):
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
    expected = predictor.read(image)
    for form in forms:
        prediction = predictor.read(form)
        assert np.array_equal(prediction.views[0].image, expected.views[0].image)
        assert prediction.report == expected.report


def test_of_two_frontal_images_the_second_is_said_to_be_unread(predictor, caplog):
    first, second = phantom("frontal", "cardiomegaly"), phantom("frontal")
    prediction = predictor.read(first, second)

    assert prediction.report == predictor.report(first) != predictor.report(second)
    assert [seen.position for seen in prediction.views] == [0]
    assert prediction.warnings == ["Both images look like frontal views, so only the first was read."]
    predictor.report(first, second)
    assert prediction.warnings[0] in caplog.messages


def test_a_lateral_image_alone_is_read_as_one(predictor):
    assert [seen.view for seen in predictor.read(phantom("lateral")).views] == ["lateral"]


def test_a_stated_view_wins_with_a_warning_where_the_pixels_disagree(predictor):
    prediction = predictor.read(lateral=phantom("frontal"))
    assert [seen.view for seen in prediction.views] == ["lateral"]
    assert prediction.warnings == [
        "The first image is stated to be lateral and was read so, but it looks like a frontal view."
    ]


def test_the_grounded_style_is_the_default_and_both_share_one_assessment(small_model, predictor):
    image = phantom("frontal", "cardiomegaly")
    grounded, conventional = predictor.read(image), glve_cedt.load(small_model.exported, "Conventional").read(image)
    assert grounded.assessment == conventional.assessment
    assert grounded.assessment["cardiomegaly"]["state"] == "present" == conventional.findings["cardiomegaly"]
    assert grounded.assessment["pneumothorax"] == {"probability": None, "state": "not_assessed", "verified": True}
    assert conventional.findings["pneumothorax"] == "absent" and "pneumothorax" not in grounded.findings
    assert "[Check for pneumothorax.]" in grounded.report


def test_a_map_is_given_where_it_beats_the_mean_box_and_points_at_the_finding(predictor):
    assert (
        "nodule" in predictor.model.reader.description.shown_maps
        and "cardiomegaly" not in predictor.model.reader.description.shown_maps
    )
    random, same_side = np.random.default_rng(706), []
    for _ in range(10):
        image, bounds = draw_phantom_with_bounds(random, ["lung_lesion"], "frontal", 128)
        heat = predictor.read(image).maps["nodule"]
        same_side.append((heat.max(axis=0).argmax() < len(heat) / 2) == (bounds["lung_lesion"][0] < 0.45))
    assert all(same_side) and predictor.read(phantom("lateral")).maps == {}


def test_a_side_is_given_only_for_a_finding_whose_map_tells_it(small_model):
    predictor, random = glve_cedt.load(small_model.exported), np.random.default_rng(707)
    sides = predictor.model.reader.description.sides
    assert not sides["pleural_effusion"].is_reliable, "a phantom's is on both sides"
    sides |= dict.fromkeys(("lung_lesion", "nodule"), PlaceScore(patients=50, right=50))
    right = []
    for _ in range(10):
        image, bounds = draw_phantom_with_bounds(random, ["lung_lesion", "pleural_effusion"], "frontal", 128)
        report = predictor.report(image)
        right.append(f"on the {'right' if bounds['lung_lesion'][0] < 0.45 else 'left'}." in report)
        assert "effusion on the" not in report
    assert sum(right) >= 8


def test_a_zone_is_given_likewise(small_model):
    predictor = glve_cedt.load(small_model.exported)
    description, reliable = predictor.model.reader.description, PlaceScore(patients=50, right=50)
    description.sides.update(nodule=reliable, lung_lesion=PlaceScore(patients=50, right=40))
    description.zones.update(nodule=reliable, lung_lesion=reliable)
    peaks = np.tile([0.8, 0.7], (len(description.findings), 1))
    assert description.places(peaks) == {"nodule": "left lower zone", "lung_lesion": "lower zone"}
    assert description.places(peaks - [0, 0.25]) == {"nodule": "left"}


@pytest.mark.parametrize("style", ["grounded", "conventional"])
def test_a_study_passes_each_cnn_once_and_the_writer_has_none_of_its_own(small_model, style):
    predictor, passes = glve_cedt.load(small_model.exported, style=style), []
    backbones = [predictor.model.reader.input_check.backbone, *predictor.model.reader.ensemble.network.backbones]
    for backbone in backbones:
        backbone.register_forward_hook(lambda backbone, *_: passes.append(backbone))
    prediction = predictor.read(phantom("frontal", "cardiomegaly"), phantom("lateral", "cardiomegaly"))
    assert passes == backbones and len(backbones) == 5 and len(predictor.model.image_sides) == 1
    assert all(view.crop for view in prediction.views) and list(predictor.model.writer.network) == ["transformer"]


def test_views_that_were_not_tested_are_not_assessed_and_spoil_nothing(small_model):
    predictor = glve_cedt.load(small_model.exported)
    for rules in predictor.model.reader.description.calibration.rules.values():
        for views in rules.keys() - {"frontal"}:
            del rules[views]
    frontal, lateral = phantom("frontal", "cardiomegaly"), phantom("lateral", "cardiomegaly")
    alone, both = predictor.read(lateral), predictor.read(frontal, lateral)
    assert {verdict["state"] for verdict in alone.assessment.values()} == {"not_assessed"}
    assert "not validated on lateral studies" in alone.warnings[0]
    assert alone.findings == {} and "no_finding" not in predictor.with_options("conventional").read(lateral).findings
    assert both.findings["cardiomegaly"] == "present" and "from the frontal view alone" in both.warnings[0]


def test_a_reader_alone_makes_the_same_claims_in_fixed_sentences_and_has_no_other_style(small_model, predictor):
    alone, image = Predictor(small_model.reader.stored.folder), phantom("frontal", "pleural_effusion")
    fixed, written = alone.read(image), predictor.read(image)
    assert fixed.findings == written.findings and fixed.sections["impression"] == written.sections["impression"]
    assert fixed.drafted is None and written.drafted >= 2
    with pytest.raises(InputError, match="has no writer, so its only style is grounded"):
        alone.with_options("conventional")


def test_a_loaded_model_no_longer_needs_its_files(small_model, predictor, tmp_path):
    loaded = glve_cedt.load(shutil.copytree(small_model.exported, tmp_path / "copy"))
    shutil.rmtree(tmp_path / "copy")
    for style in ("grounded", "conventional"):
        expected = predictor.with_options(style).report(phantom("frontal"))
        assert loaded.with_options(style).read(phantom("frontal")).report == expected


def test_the_networks_go_to_the_device_and_one_that_is_missing_is_refused(small_model):
    predictor = Predictor(small_model.exported, device="auto")
    networks = predictor.model.reader.ensemble.network, predictor.model.writer.network
    assert {next(network.parameters()).device.type for network in networks} == {predictor.model.device.type}
    with pytest.raises(InputError, match="no such device"):
        Predictor(small_model.exported, device="mps" if torch.cuda.is_available() else "cuda")


def test_a_model_without_a_local_cnn_or_a_reader_has_no_crop_or_assessment(predictor, tmp_path):
    Writer.build(load_settings("tiny", "r2gen").model, predictor.model.writer.vocabulary).save(tmp_path / "model")
    prediction = Predictor(tmp_path / "model").read(phantom("frontal"))
    assert [seen.crop for seen in prediction.views] == [None] and prediction.assessment == {}
    with pytest.raises(InputError, match="has no calibrated reader"):
        glve_cedt.load(tmp_path / "model", style="grounded")


@pytest.mark.parametrize("count", [0, 3])
def test_a_study_has_one_or_two_images(predictor, count):
    with pytest.raises(InputError, match=f"{count} were given"):
        predictor.report(*[phantom("frontal")] * count)


@pytest.mark.parametrize(
    "changes", [{"PatientID": "another"}, {"PatientID": "", "PatientName": "Okonkwo^Ada"}], ids=["id", "name"]
)
def test_dicom_files_of_two_patients_are_refused(predictor, tmp_path, changes):
    [case] = layouts.cases(1)
    layouts.write_dicom(tmp_path / "frontal", case, 0)
    layouts.write_dicom(tmp_path / "lateral", case, 1, **changes)
    with pytest.raises(InputError, match="different patients"):
        predictor.read(tmp_path / "frontal", (tmp_path / "lateral").read_bytes())


@pytest.mark.parametrize(
    "changes", [{"Modality": "CT"}, {"ViewPosition": "LLO"}, {"PresentationIntentType": "FOR PROCESSING"}]
)
def test_what_its_header_calls_no_chest_film_is_not_read(predictor, tmp_path, changes):
    layouts.write_dicom(tmp_path / "other", layouts.cases(1)[0], 1, **changes)
    with pytest.raises(InputError, match="by its DICOM header"):
        predictor.read(tmp_path / "other")
    beside_a_film = predictor.read(tmp_path / "other", phantom("frontal"))
    assert [seen.position for seen in beside_a_film.views] == [1] and "left out" in beside_a_film.warnings[0]


def test_an_exported_folder_knows_its_version(small_model, predictor):
    assert predictor.name == f"glve-cedt-demo, version 1 in {small_model.exported}"
    assert predictor.synthetic
