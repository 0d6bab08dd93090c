import json
import shutil
from dataclasses import replace
from pathlib import Path

import great_expectations as gx
import pyarrow.parquet as pq
import pytest
from great_expectations.core.expectation_validation_result import ExpectationSuiteValidationResultSchema

from glve_cedt.components.data.ingest import ingest
from glve_cedt.components.data.manifest import read_studies, write_manifest
from glve_cedt.components.data.records import Exclusion
from glve_cedt.components.data.validation import validate
from glve_cedt.infra.errors import InputError


def failures(manifest, workspace):
    return {check.name: set(check.examples) for check in validate(manifest, workspace).checks if not check.success}


def test_good_data_passes_and_the_result_holds_no_report(iu, workspace):
    validation = validate(ingest("iu-xray", iu, workspace), workspace)
    validation.raise_if_failed()
    assert validation.to_json()["success"]
    assert "pneumothorax" not in json.dumps(validation.to_json())


def test_each_fault_is_found_with_its_ids(iu, workspace):
    studies = read_studies(ingest("iu-xray", iu, workspace))
    a, b, c, d, e, f, g = [study for study in studies if study.split == "train"][:7]
    held, other = [study for study in studies if study.split == "test"][:2]
    Path(d.images[0].uri).unlink()
    shutil.copy(e.images[0].uri, f.images[0].uri)
    faulty = [
        a,
        a,
        replace(b, report=" ", impression=""),
        replace(c, patient=held.patient),
        d,
        f,
        replace(g, images=other.images),
    ]
    assert failures(write_manifest("iu-xray", [*faulty, held, other], [], workspace), workspace) == {
        "no split is empty": {"val"},
        "ids are unique": {a.id},
        "every row has a report or labels": {b.id},
        "no patient is in two splits": {c.id, held.id},
        "images are readable": {d.id},
        "images are unchanged since ingestion": {f.id},
        "no image is in two splits": {g.id, other.id},
    }


def test_label_values_and_mass_damage(nih, workspace):
    first, second, *rest = read_studies(ingest("chestxray14", nih, workspace))
    records = [replace(first, labels=(("mass", "large"),)), replace(second, labels=()), *rest]
    manifest = write_manifest("chestxray14", records, [Exclusion("x", "unreadable image")] * 21, workspace)
    assert failures(manifest, workspace) == {
        "labels are present, absent or uncertain": {first.id},
        "every row has a report or labels": {second.id},
        "at most half of the source is damaged": {"21 of 41 items"},
    }


def test_an_empty_manifest_and_a_wrong_schema_fail(workspace):
    manifest = write_manifest("studies", [], [], workspace)
    assert failures(manifest, workspace) == {"no split is empty": {"train", "val", "test"}}
    pq.write_table(pq.read_table(manifest.path).drop_columns("report"), manifest.path)
    assert failures(manifest, workspace) == {"every column is there with its type": {"report"}}


def test_a_failure_names_the_expectation_and_examples(team, workspace):
    table = team("a,p,f1.png,,Clear.,train", "b,q,f2.png,,Clear.,val", "c,p,f3.png,,Clear.,test")
    with pytest.raises(InputError, match=r"no patient is in two splits.*expect_column.*: a, c"):
        validate(ingest("studies", table, workspace), workspace).raise_if_failed()


OWN = """
- name: patients are adults
  type: expect_column_values_to_be_between
  kwargs: {column: age, min_value: 18}
  datasets: chestxray14
- Type: Expect_Column_Values_To_Not_Match_Regex
  kwargs: {column: report, regex: "[Tt]he"}
  severity: warning
- type: expect_column_distinct_values_to_be_in_set
  kwargs: {column: report, value_set: [Normal.]}
  severity: warning
- type: expect_column_values_to_not_be_in_set
  kwargs: {column: patient, value_set: [MRN-123]}
- type: expect_table_row_count_to_be_between
  kwargs: {min_value: 1000}
"""


def test_a_user_adds_expectations_and_no_result_holds_a_cell(iu, workspace, tmp_path):
    (tmp_path / "own.yaml").write_text(OWN)
    manifest = ingest("iu-xray", iu, workspace)
    validation = validate(manifest, workspace, expectations=str(tmp_path / "own.yaml"))
    assert ["no patient is in two splits", "at most 1", "1", "passed"] in validation.rows
    assert [row[-1] for row in validation.rows[-4:]] == ["warning", "warning", "passed", "FAILED"]
    with pytest.raises(InputError, match=f"row count.* expects at least 1000, and finds {manifest.rows}\\."):
        validation.raise_if_failed()

    stored = json.dumps([validation.to_json(), validation.library_result(), validation.rows])
    assert "MRN-123" not in stored and not any(study.report[:20] in stored for study in read_studies(manifest))
    loaded = ExpectationSuiteValidationResultSchema().load(validation.library_result())
    assert (loaded.success, len(loaded.results)) == (False, len(validation.checks))


def test_a_suite_that_the_library_saved_is_taken(iu, workspace, tmp_path):
    suite = gx.ExpectationSuite("ours", [gx.expectations.ExpectColumnValuesToNotBeNull(column="site")])
    (tmp_path / "suite.json").write_text(json.dumps(suite.to_json_dict(), indent="\t"))
    assert not validate(ingest("iu-xray", iu, workspace), workspace, expectations=str(tmp_path / "suite.json")).success


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "between 1 and 200"),
        ("- [a", "not YAML or JSON"),
        ("- type: expect_miracles", "expectation 1: expect_miracles not found"),
        ("- {type: expect_column_values_to_be_between, kwargs: {column: age}}", "expectation 1: .*min_value"),
        ("- {type: expect_column_to_exist, kwarg: {column: age}}", "Did you mean kwargs"),
        ("- {type: expect_column_values_to_not_be_null, kwargs: {column: weight}}", "no column weight, but age"),
    ],
)
def test_a_wrong_file_of_expectations_is_explained(iu, workspace, tmp_path, text, cause):
    (tmp_path / "own.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        validate(ingest("iu-xray", iu, workspace), workspace, expectations=str(tmp_path / "own.yaml"))
