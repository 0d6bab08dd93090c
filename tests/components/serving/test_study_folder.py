from functools import partial
from pathlib import Path

import numpy as np
import pytest
from fixtures import layouts
from PIL import Image

from glve_cedt.components.data.datasets.demo import draw_phantom
from glve_cedt.components.inference.study_images import prepare_study
from glve_cedt.components.serving.given_studies import decode, find_studies
from glve_cedt.infra.errors import InputError

pytestmark = pytest.mark.usefixtures("workspace")

CASE = next(case for case in layouts.cases(20, 0) if len(case.views) == 2)
UID = f"1.2.3.{CASE.number}"


def names(studies):
    return {id: study.error or [Path(file.path).name for file in study.files] for id, study in studies.items()}


def test_pictures_are_one_study_only_as_the_two_views_of_a_folder_and_are_decoded_once(tmp_path, monkeypatch):
    random, root = np.random.default_rng(0), tmp_path / "films"
    views = {"a.PNG": "frontal", "b.png": "lateral", "pair/0.png": "lateral", "pair/1.jpg": "frontal"}
    for name, view in (views | {"sick/x.png": "frontal", "sick/y.png": "frontal"}).items():
        (root / name).parent.mkdir(exist_ok=True)
        draw_phantom(random, (), view, 128).save(root / name)
    for stray in ("notes.txt", "pair/Thumbs.db", "pair/._0.png"):
        (root / stray).write_text("text")
    opened, open_picture = [], Image.open
    monkeypatch.setattr(Image, "open", lambda file, **options: opened.append(file) or open_picture(file, **options))
    decoder = partial(prepare_study, sides=[32, 64])
    decoded = [study for entry in find_studies(root, True).items() for study in decode(decoder, entry)]
    assert len(opened) == 6 and not any(isinstance(study.study, InputError) for study in decoded)
    assert names({study.id: study.given for study in decoded}) == {
        "a.PNG": ["a.PNG"],
        "b.png": ["b.png"],
        "pair": ["0.png", "1.jpg"],
        "sick/x.png": ["x.png"],
        "sick/y.png": ["y.png"],
    }
    assert "Two pictures were read as one study" in find_studies(root, True)["pair"].warnings[0]


def test_a_folder_that_is_named_like_a_dicom_study_doesnt_replace_it(tmp_path):
    for at in range(2):
        layouts.write_dicom(tmp_path / UID / f"IM{at}", CASE, at)
        CASE.image(at).save(tmp_path / UID / f"{at}.png")
    assert names(find_studies(tmp_path, True)) == {UID: ["IM0", "IM1"], f"./{UID}": ["0.png", "1.png"]}


def test_dicom_files_are_gathered_by_their_study_wherever_they_lie(tmp_path):
    layouts.write_dicom(tmp_path / "one/IM0", CASE, 0)
    layouts.write_dicom(tmp_path / "copy/IM0", CASE, 0)
    layouts.write_dicom(tmp_path / "other/IM1", CASE, 1)
    layouts.write_dicom(tmp_path / "one/DOSE", CASE, 0, Modality="SR")
    layouts.write_dicom(tmp_path / "one/HAND", CASE, 0, BodyPartExamined="HAND")
    layouts.write_dicom(tmp_path / "DICOMDIR", CASE, 0, StudyInstanceUID="")
    assert names(find_studies(tmp_path, True)) == {UID: ["IM0", "IM1"]}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ([{"Modality": "CT"}] * 3, "other modality: CT"),
        ([{"BodyPartExamined": "HAND"}], "other body part: HAND"),
        ([{"BodyPartExamined": "", "SeriesDescription": "Knee AP"}], "other body part"),
        ([{"PresentationIntentType": "FOR PROCESSING"}], "raw image"),
        ([{"ViewPosition": "RLO"}], "neither a frontal nor a lateral"),
        ([{"ViewPosition": "LLD"}], "neither a frontal nor a lateral"),
        ([{}, {"PatientID": "another"}], "different patients"),
    ],
)
def test_a_dicom_study_that_cant_be_read_is_one_error(tmp_path, changes, cause):
    for at, own in enumerate(changes):
        layouts.write_dicom(tmp_path / f"IM{at}", CASE, 0, **own)
    [(id, error)] = names(find_studies(tmp_path, True)).items()
    assert id == UID and cause in error
    assert bool(find_studies(tmp_path, False)[UID].files) == ("body part" in cause)


def test_a_folder_without_images_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        find_studies(tmp_path, True)
