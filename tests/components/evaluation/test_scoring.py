import pandas as pd
import pytest

from glve_cedt.components.data.table_io import write_csv, write_reports
from glve_cedt.components.evaluation.scoring import score
from glve_cedt.infra.errors import InputError


@pytest.fixture
def references(tmp_path, studies):
    rows = [(study.id, study.report, study.split) for study in studies]
    write_csv(tmp_path / "references.csv", [("id", "report", "split"), *rows])
    return tmp_path / "references.csv"


def test_files_mappings_lists_and_series_agree(tmp_path, perfect, flawed):
    write_reports(tmp_path / "a.csv", flawed)
    write_reports(tmp_path / "b.json", perfect)
    results = [
        score(str(tmp_path / "a.csv"), tmp_path / "b.json", metrics="BLEU, clinical"),
        score(flawed, perfect, metrics=["bleu", "clinical"]),
        score(list(flawed.values()), tuple(perfect.values()), metrics="bleu,clinical"),
        score(pd.Series(flawed), pd.Series(perfect), metrics="bleu,clinical"),
    ]
    assert all(result["metrics"] == pytest.approx(results[0]["metrics"]) for result in results)
    assert (results[0]["n"], results[0]["protocol"]) == (80, "full")


def test_kinds_of_space_do_not_count(perfect, flawed, without_java):
    pasted = {id: report.replace(" ", "\xa0") for id, report in flawed.items()}
    assert score(pasted, perfect, metrics=without_java) == score(flawed, perfect, metrics=without_java)


def test_predictions_for_another_split_are_pointed_to_it(references, studies):
    validation = {study.id: study.report for study in studies if study.split == "val"}
    with pytest.raises(InputError, match="--on val"):
        score(validation, references, metrics="bleu")
    result = score(validation, references, on="validation", metrics="bleu")
    assert (result["n"], result["split"], result["protocol"]) == (20, "val", "r2gen")


def test_partial_names_what_it_leaves_out():
    predictions, references = {"a": "x", "b": "x", "d": "x"}, {"a": "x", "b": " ", "c": "x"}
    with pytest.raises(InputError, match=r"missing.*: c; .*extra.*: d.*--partial"):
        score(predictions, references, metrics="bleu")
    result = score(predictions, references, metrics="bleu", partial=True)
    assert (result["n"], result["left_out"]) == (1, {"missing": ["c"], "extra": ["d"], "empty_reference": ["b"]})


@pytest.mark.parametrize(
    ("predictions", "references", "options", "message"),
    [
        (["a"], ["a", "b"], {}, "1 predictions for 2 references"),
        (["a"], {"0": "a"}, {}, "no ids"),
        ([], [], {}, "no reports"),
        ({"x": "a"}, {"x": ""}, {}, "Empty reports.*: x"),
        ({"x": "a"}, {"y": "a"}, {"partial": True}, "missing.*: y"),
        (["a"], ["a"], {"metrics": "blue"}, "no metric 'blue'"),
        (["a"], ["a"], {"protocol": "coco"}, "no protocol 'coco'"),
    ],
)
def test_bad_arguments(predictions, references, options, message):
    with pytest.raises(InputError, match=message):
        score(predictions, references, **options)


def test_known_values(shared_data, without_java):
    predictions = shared_data / "predictions" / "cvt2distilgpt2-iu-test.csv"
    result = score(predictions, shared_data / "iu-xray" / "annotation.json", metrics=without_java)
    names = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l")
    metrics, constant = result["metrics"], result["baselines"]["constant"]
    assert [metrics[name] for name in names] == pytest.approx([0.4734, 0.3036, 0.2240, 0.1752, 0.3761], abs=0.001)
    assert [constant[name] for name in names] == pytest.approx([0.5000, 0.3376, 0.2400, 0.1721, 0.3628], abs=0.001)
    assert (result["n"], result["constant_study"], metrics["distinct_reports"]) == (590, "CXR90_IM-2407", 4)
    assert metrics["clinical_macro_f1"] < 0.01
    assert "almost none of the abnormal findings" in result["verdict"]
