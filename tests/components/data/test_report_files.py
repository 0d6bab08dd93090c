import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glve_cedt.components.data.manifest import write_manifest
from glve_cedt.components.data.report_files import read_references, read_reports
from glve_cedt.components.data.table_io import write_reports
from glve_cedt.infra.errors import InputError

REPORTS = {"7": "Clear, no edema.", "b": ""}
FORMS = {
    "plain.csv": 'id,report\n7,"Clear, no edema."\nb,\n',
    "sheet.csv": "\ufeffMy results\r\n\r\nReport;DICOM ID\r\nClear, no edema.;7\r\n;\r\n;b\r\n",
    "accession.csv": 'Accession,Report\n7.0,"Clear, no edema."\nb,#N/A\n',
    "missing.json": '{"7": "Clear, no edema.", "b": "NA"}',
    "both.tsv": "id\treport\tprediction\n7\ttruth\tClear, no edema.\nb\ttruth\t\n",
    "mapping.json": '{"7": "Clear, no edema.", "b": null}',
    "coco.json": '{"7": ["Clear, no edema."], "b": [""]}',
    "nested.json": '{"7": {"Report": "Clear, no edema."}, "b": {"Report": NaN}}',
    "list.JSON": '[{"image_id": 7, "caption": "Clear, no edema."}, {"image_id": "b", "caption": ""}]',
    "wrapped.json": '{"model": "m", "rows": [{"id": 7.0, "report": "Clear, no edema."}, {"id": "b", "report": ""}]}',
    "lines.jsonl": '\ufeff{"id": 7, "report": "Clear, no edema.", "findings": {}}\r\n\r\n{"ID": "b", "report": ""}',
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_reads_the_same(name, tmp_path):
    (tmp_path / name).write_bytes(FORMS[name].encode())
    assert read_reports(tmp_path / name) == REPORTS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,report\nx,one\ny,two\nx,one\n", "repeated ids: x"),
        ("a.json", '{"x": "one", "x": "two"}', "repeated keys: x"),
        ("a.csv", "id,report\n", "no reports"),
        ("a.csv", "id,report\nx,one\n,two\n", "entry 2 has no id"),
        ("a.csv", "id,score\nx,1\n", "no column for report"),
        ("a.csv", f"id,report\nx,{'a' * 20_001}\n", "over the limit"),
        ("a.json", "", "no reports"),
        ("a.json", '[{"id": "x", "report": "one"', "not valid JSON"),
        ("a.json", "[" * 100_000, "not valid JSON"),
        ("a.json", '["one", "two"]', "entry 1 has no report"),
        ("a.json", '[{"report": "one"}]', "entry 1 has no id"),
        ("a.json", '{"x": ["one", "two"]}', "report of x"),
        ("a.json", '{"x": 3}', "report of x"),
        ("a.parquet", "text", "not a manifest"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_name_the_file_and_the_cause(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_reports(tmp_path / name)


def test_references_bring_their_splits(tmp_path, studies, workspace):
    annotation = {"train": [{"id": 1, "report": "a"}], "Validate": [{"id": 2, "report": "b"}], "test": [], "v": 1}
    (tmp_path / "annotation.json").write_text(json.dumps(annotation))
    (tmp_path / "table.csv").write_text("id,prediction,Ground Truth,Split\n1,x,a,Training\n2,x,b,dev\n")
    for name in ("annotation.json", "table.csv"):
        read = [(study.id, study.split, study.report) for study in read_references(tmp_path / name)]
        assert read == [("1", "train", "a"), ("2", "val", "b")]
    assert read_references(write_manifest("studies", studies, [], workspace).path) == studies

    (tmp_path / "table.csv").write_text("id,report,split\n1,a,test\n2,b,\n")
    with pytest.raises(InputError, match="unknown split for 2"):
        read_references(tmp_path / "table.csv")


cells = (
    st.text(st.sampled_from("=+-@'\",;|\n\t aé<"), max_size=8)
    .map(str.strip)
    .filter(lambda cell: cell.strip("-") or not cell)
)


@given(st.dictionaries(cells.filter(bool), cells, min_size=1))
def test_written_reports_read_back_and_are_never_formulas(tmp_path_factory, reports):
    folder = tmp_path_factory.mktemp("reports")
    for name in ("reports.csv", "reports.json"):
        write_reports(folder / name, reports)
        assert read_reports(folder / name) == reports
    with (folder / "reports.csv").open(encoding="utf-8", newline="") as file:
        assert not any(cell.startswith(tuple("=+-@\t")) for row in csv.reader(file) for cell in row)


keys = st.sampled_from(["id", "report", "test", "split", "x"])
documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | keys,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner),
)


@given(documents)
def test_any_json_gives_text_or_a_message(tmp_path_factory, document):
    path = tmp_path_factory.mktemp("reports") / "any.json"
    path.write_text(json.dumps(document))
    try:
        assert all(isinstance(study.id, str) and isinstance(study.report, str) for study in read_references(path))
    except InputError as error:
        assert "any.json" in str(error)
