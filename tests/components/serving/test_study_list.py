import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from glve_cedt.components.data.datasets.parsed import ImageFile
from glve_cedt.components.serving.given_studies import read_study_list
from glve_cedt.infra.errors import InputError


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("studies")
    (folder / "images").mkdir()
    for name in "abc":
        Image.new("L", (8, 8)).save(folder / "images" / f"{name}.png")
    return folder


def read(folder, text):
    (folder / "studies.csv").write_text(text, encoding="utf-8")
    return {id: study.error or study.files for id, study in read_study_list(folder / "studies.csv").items()}


@pytest.mark.parametrize(
    "text",
    [
        "id,frontal,lateral\n007,images/a.png,images/b.png\n2,images/c.png,\n",
        "Ward 3\n\nStudy ID;Frontal image;LATERAL\n007;images\\a.png;images\\b.png\n;;\n2;images\\c.png\n",
        "lateral\tnote\tfrontal\tid\nimages/b.png\tx\timages/a.png\t007\n\t\t images/c.png \t2\n",
        "id,frontal,lateral\n007,images/a.png,images/b.png\n2,images/c.png,NA\n",
        "id,frontal,lateral,path\n007,images/a.png,images/b.png,images\n2,images/c.png,,images/c.png\n",
    ],
)
def test_paths_are_relative_to_the_table_however_it_is_saved(folder, text):
    a, b, c = (str(folder / "images" / f"{name}.png") for name in "abc")
    assert read(folder, text) == {
        "007": [ImageFile(a, "frontal"), ImageFile(b, "lateral")],
        "2": [ImageFile(c, "frontal")],
    }


def test_a_table_may_have_laterals_alone(folder):
    assert read(folder, "accession,lat\n1,images/a.png") == {"1": [ImageFile(str(folder / "images/a.png"), "lateral")]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,frontal\n", "no studies"),
        ("id,note\n1,images/a.png\n", "no column for images"),
        ("id,frontal\n1,images/a.png\n1,images/b.png\n", "id 1 twice"),
        ("id,frontal\n,images/a.png\n", "without an id"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(folder, text, cause):
    with pytest.raises(InputError, match=rf"studies\.csv.*{cause}"):
        read(folder, text)


def test_a_bad_study_is_given_with_its_cause(folder):
    none, gone = read(folder, "id,frontal,lateral\n1,,\n2,images/a.png,images/gone.png\n").values()
    assert "0 were given" in str(none) and "gone.png can't be read" in str(gone)


def test_rows_of_one_id_and_two_patients_are_no_study(folder):
    text = "id,patient,image,view\n1,7,images/a.png,PA\n1,{},images/b.png,LL"
    assert "different patients" in read(folder, text.format("8"))["1"]
    assert [len(read(folder, text.format(same))["1"]) for same in ("007", "")] == [2, 2]


@given(st.lists(st.text('ab01é,;" =', min_size=1).map(str.strip).filter(bool), min_size=1, unique=True))
def test_ids_keep_their_text_and_order(folder, ids):
    with (folder / "ids.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("id", "frontal"), *((id, "images/a.png") for id in ids)])
    assert list(read_study_list(folder / "ids.csv")) == ids
