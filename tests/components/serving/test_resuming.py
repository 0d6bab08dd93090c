import json

import pytest

import glve_cedt
from glve_cedt.components.data.datasets.parsed import ImageFile
from glve_cedt.components.serving.given_studies import GivenStudy
from glve_cedt.components.serving.many_studies import BATCH, predict_into


@pytest.fixture
def wanted(phantom_studies):
    studies = [GivenStudy([ImageFile(study.images[0].uri)]) for study in phantom_studies]
    return {str(number): studies[number % len(studies)] for number in range(BATCH + 3)}


def watched(predictor, stop_after=None):
    """Returns the list that gets the size of each batch that the predictor reads."""
    sizes, read_batch = [], predictor.read_batch

    def counting(studies, with_crops):
        if len(sizes) == stop_after:
            raise KeyboardInterrupt
        sizes.append(len(studies))
        return read_batch(studies, with_crops)

    predictor.read_batch = counting
    return sizes


@pytest.mark.parametrize(("style", "read_again"), [("grounded", 3), ("conventional", BATCH + 3)])
def test_a_stopped_command_keeps_its_rows_for_the_same_question(small_model, wanted, tmp_path, style, read_again):
    stopped, resumed, unbroken = (glve_cedt.load(small_model.exported, one) for one in ("grounded", style, style))
    out = tmp_path / "out.jsonl"
    watched(stopped, stop_after=1)
    with pytest.raises(KeyboardInterrupt):
        predict_into(out, stopped, wanted)
    [journal] = tmp_path.iterdir()
    journal.write_text(journal.read_text() + '{"key": "cut sh')

    sizes = watched(resumed)
    predict_into(out, resumed, wanted)
    assert sum(sizes) == read_again and list(tmp_path.iterdir()) == [out]
    expected = predict_into(tmp_path / "unbroken.jsonl", unbroken, wanted)
    assert list(map(json.loads, out.read_text().splitlines())) == expected


def test_two_pictures_of_one_view_get_a_row_each_also_after_a_stop(small_model, wanted, tmp_path):
    pair = GivenStudy([*wanted["0"].files, *wanted["1"].files], ids_if_apart=["pair/a", "pair/b"])
    studies = dict(list(wanted.items())[: BATCH - 1]) | {"pair": pair}  # the first batch ends between the two
    stopped, resumed = (glve_cedt.load(small_model.exported) for _ in range(2))
    watched(stopped, stop_after=1)
    with pytest.raises(KeyboardInterrupt):
        predict_into(tmp_path / "out.csv", stopped, studies)
    sizes = watched(resumed)
    rows = predict_into(tmp_path / "out.csv", resumed, studies)
    assert sizes == [1] and [row["id"] for row in rows] == [*list(studies)[:-1], "pair/a", "pair/b"]
